//go:build !purego

#include "textflag.h"

// V0 to V3 keep wrapping totals of pairs of words, and V4 to V7 exact totals of
// their upper words, from which that of the lower words follows. R3 has the odd
// byte at the end, if there is one.

// The 16 bytes at offset n keep the last n bytes of a vector.
DATA keepLast<>+16(SB)/8, $-1
DATA keepLast<>+24(SB)/8, $-1
GLOBL keepLast<>(SB), RODATA|NOPTR, $32

#define CLEAR \
	VMOVI $0, V0.B16; \
	VMOVI $0, V1.B16; \
	VMOVI $0, V2.B16; \
	VMOVI $0, V3.B16; \
	VMOVI $0, V4.B16; \
	VMOVI $0, V5.B16; \
	VMOVI $0, V6.B16; \
	VMOVI $0, V7.B16; \
	MOVD  ZR, R3

#define ADD1(v, pairs, uppers) \
	VADD  v, pairs, pairs; \
	VUSRA $16, v, uppers

#define ADD4 \
	ADD1(V16.S4, V0.S4, V4.S4); \
	ADD1(V17.S4, V1.S4, V5.S4); \
	ADD1(V18.S4, V2.S4, V6.S4); \
	ADD1(V19.S4, V3.S4, V7.S4)

// TOTAL adds the last R2 bytes of V16, and then all lanes to R3.
#define TOTAL \
	MOVD  $keepLast<>(SB), R4;       \
	ADD   R2, R4;                    \
	VLD1  (R4), [V17.B16];           \
	VAND  V17.B16, V16.B16, V16.B16; \
	ADD1(V16.S4, V1.S4, V5.S4);      \
	VADD  V1.S4, V0.S4, V0.S4;       \
	VADD  V3.S4, V2.S4, V2.S4;       \
	VADD  V5.S4, V4.S4, V4.S4;       \
	VADD  V7.S4, V6.S4, V6.S4;       \
	VADD  V2.S4, V0.S4, V0.S4;       \
	VADD  V6.S4, V4.S4, V4.S4;       \
	VADD  V4.S4, V0.S4, V0.S4;       \
	VSHL  $16, V4.S4, V4.S4;         \
	VSUB  V4.S4, V0.S4, V0.S4;       \
	VADDV V0.S4, V0;                 \
	VMOV  V0.S[0], R4;               \
	ADDW  R4, R3

// func sumVectors(src *byte, n int) uint32
TEXT ·sumVectors(SB), NOSPLIT, $0-20
	MOVD src+0(FP), R1
	MOVD n+8(FP), R2
	CLEAR
	TBZ   $0, R2, four
	SUB   $1, R2
	MOVBU (R1)(R2), R3

four:
	VLD1.P 64(R1), [V16.B16, V17.B16, V18.B16, V19.B16]
	ADD4
	SUB $64, R2
	CMP $64, R2
	BHS four

one:
	SUBS   $16, R2
	BLO    last
	VLD1.P 16(R1), [V16.B16]
	ADD1(V16.S4, V0.S4, V4.S4)
	B      one

last:
	ADD  R2, R1
	VLD1 (R1), [V16.B16]
	ADD  $16, R2
	TOTAL
	MOVW R3, ret+16(FP)
	RET

// func copySumVectors(dst, src *byte, n int) uint32
TEXT ·copySumVectors(SB), NOSPLIT, $0-28
	MOVD dst+0(FP), R0
	MOVD src+8(FP), R1
	MOVD n+16(FP), R2
	CLEAR
	TBZ   $0, R2, four
	SUB   $1, R2
	MOVBU (R1)(R2), R3
	MOVB  R3, (R0)(R2)

four:
	VLD1.P 64(R1), [V16.B16, V17.B16, V18.B16, V19.B16]
	VST1.P [V16.B16, V17.B16, V18.B16, V19.B16], 64(R0)
	ADD4
	SUB $64, R2
	CMP $64, R2
	BHS four

one:
	SUBS   $16, R2
	BLO    last
	VLD1.P 16(R1), [V16.B16]
	VST1.P [V16.B16], 16(R0)
	ADD1(V16.S4, V0.S4, V4.S4)
	B      one

last:
	ADD  R2, R1
	ADD  R2, R0
	VLD1 (R1), [V16.B16]
	VST1 [V16.B16], (R0)
	ADD  $16, R2
	TOTAL
	MOVW R3, ret+24(FP)
	RET
