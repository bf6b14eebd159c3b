//go:build !purego

#include "textflag.h"

// VPMADDWD adds neighbouring words into 32-bit lanes, but as signed numbers. So
// each word has 0x8000 taken off first, and that is given back in the total.
// Y0 and Y1 are the sums, Y2 has 0x8000 in each word, and Y3 has 1.

// The 32 bytes at offset n keep the last n bytes of a vector.
DATA keepLast<>+32(SB)/8, $-1
DATA keepLast<>+40(SB)/8, $-1
DATA keepLast<>+48(SB)/8, $-1
DATA keepLast<>+56(SB)/8, $-1
GLOBL keepLast<>(SB), RODATA|NOPTR, $64

// START makes CX even. AX gets the odd byte, and the bias of all vectors to come.
#define START \
	VPXOR    Y0, Y0, Y0;    \
	VPXOR    Y1, Y1, Y1;    \
	VPCMPEQW Y3, Y3, Y3;    \
	VPSLLW   $15, Y3, Y2;   \
	VPSRLW   $15, Y3, Y3;   \
	MOVBLZX  -1(SI)(CX*1), BX; \
	MOVL     CX, DX;        \
	ANDL     $1, DX;        \
	IMULL    BX, DX;        \
	ANDQ     $~1, CX;       \
	LEAL     32(CX), AX;    \
	SHRL     $5, AX;        \
	SHLL     $19, AX;       \
	ADDL     DX, AX

#define ADD(from, v, sums) \
	VPXOR    from, Y2, v; \
	VPMADDWD Y3, v, v;    \
	VPADDD   v, sums, sums

#define MOVE(offset, v, sums) \
	VMOVDQU offset(SI), v; \
	VMOVDQU v, offset(DI); \
	ADD(v, v, sums)

// TOTAL adds the last CX bytes of Y4, and then all lanes to AX.
#define TOTAL \
	LEAQ         keepLast<>(SB), DX; \
	VPAND        (DX)(CX*1), Y4, Y4; \
	ADD(Y4, Y4, Y1);                 \
	VPADDD       Y1, Y0, Y0;         \
	VEXTRACTI128 $1, Y0, X1;         \
	VPADDD       X1, X0, X0;         \
	VPSHUFD      $0x4e, X0, X1;      \
	VPADDD       X1, X0, X0;         \
	VPSHUFD      $0xb1, X0, X1;      \
	VPADDD       X1, X0, X0;         \
	VMOVD        X0, DX;             \
	ADDL         DX, AX;             \
	VZEROUPPER

// func sumVectors(src *byte, n int) uint32
TEXT ·sumVectors(SB), NOSPLIT, $0-20
	MOVQ src+0(FP), SI
	MOVQ n+8(FP), CX
	START
	SUBQ $128, CX
	JCS  rest
	PCALIGN $32

four:
	ADD(0(SI), Y4, Y0)
	ADD(32(SI), Y5, Y1)
	ADD(64(SI), Y6, Y0)
	ADD(96(SI), Y7, Y1)
	ADDQ $128, SI
	SUBQ $128, CX
	JCC  four

rest:
	ADDQ $96, CX
	JMI  last

one:
	ADD(0(SI), Y4, Y0)
	ADDQ $32, SI
	SUBQ $32, CX
	JCC  one

last:
	VMOVDQU (SI)(CX*1), Y4
	ADDQ    $32, CX
	TOTAL
	MOVL AX, ret+16(FP)
	RET

// func copySumVectors(dst, src *byte, n int) uint32
TEXT ·copySumVectors(SB), NOSPLIT, $0-28
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	LEAQ -1(DI)(CX*1), R8
	START
	MOVB BX, (R8)
	SUBQ $128, CX
	JCS  rest
	PCALIGN $32

four:
	MOVE(0, Y4, Y0)
	MOVE(32, Y5, Y1)
	MOVE(64, Y6, Y0)
	MOVE(96, Y7, Y1)
	ADDQ $128, SI
	ADDQ $128, DI
	SUBQ $128, CX
	JCC  four

rest:
	ADDQ $96, CX
	JMI  last

one:
	MOVE(0, Y4, Y0)
	ADDQ $32, SI
	ADDQ $32, DI
	SUBQ $32, CX
	JCC  one

last:
	VMOVDQU (SI)(CX*1), Y4
	VMOVDQU Y4, (DI)(CX*1)
	ADDQ    $32, CX
	TOTAL
	MOVL AX, ret+24(FP)
	RET
