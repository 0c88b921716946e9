#pragma once

// Skips the program unless test_device's BLAS library loads.
void skip_without_blas(void);
