// The values of instep_dtype, as in types.h.
const FP32 = 1;
const BF16 = 2;
const FP64 = 3;
const INT32 = 4;
const INT64 = 5;
const UINT8 = 6;
const FP16 = 7;
const UINT16 = 8; // Not one of them: the bits of a 16-bit element.
