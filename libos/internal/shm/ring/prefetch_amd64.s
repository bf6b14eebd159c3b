//go:build !purego

#include "textflag.h"

// func prefetch(address uintptr)
TEXT ·prefetch(SB), NOSPLIT, $0-8
	MOVQ       address+0(FP), AX
	PREFETCHT0 (AX)
	RET

// func prefetchToWrite(address uintptr)
TEXT ·prefetchToWrite(SB), NOSPLIT, $0-8
	MOVQ address+0(FP), AX

	// This is PREFETCHW (AX), which Go's assembler lacks.
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08
	RET
