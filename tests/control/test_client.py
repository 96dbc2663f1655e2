import errno
import os
from pathlib import Path

import pytest

from uvmctl.control import client


@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOSYS])
def test_each_release_s_answer_to_an_unknown_ioctl_means_unpatched(monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(client, "DEVICE", Path(os.devnull))
    monkeypatch.setattr(client.fcntl, "ioctl", refuse)
    with pytest.raises(client.UnpatchedError):
        client.Driver()
