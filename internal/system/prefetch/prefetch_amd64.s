//go:build !purego

#include "textflag.h"

// func ToRead(address uintptr, n int)
TEXT ·ToRead(SB), NOSPLIT, $0-16
	MOVQ address+0(FP), AX
	MOVQ n+8(FP), CX
	ADDQ AX, CX
	ANDQ $-64, AX

line:
	PREFETCHT0 (AX)
	ADDQ       $64, AX
	CMPQ       AX, CX
	JCS        line
	RET

// func ToWrite(address uintptr, n int)
TEXT ·ToWrite(SB), NOSPLIT, $0-16
	MOVQ address+0(FP), AX
	MOVQ n+8(FP), CX
	ADDQ AX, CX
	ANDQ $-64, AX

line:
	// This is PREFETCHW (AX), which Go's assembler lacks.
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08
	ADDQ $64, AX
	CMPQ AX, CX
	JCS  line
	RET
