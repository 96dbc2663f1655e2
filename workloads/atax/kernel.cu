/* Both launches are plain matrix-vector products. */
#include "matvec.h"
