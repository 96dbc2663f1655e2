from uvmctl.cli import main

main()
