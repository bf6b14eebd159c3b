//go:build purego || !(amd64 || arm64)

package wire

const hasVectors = false

func sumVectors(*byte, int) uint32            { panic("unreachable") }
func copySumVectors(_, _ *byte, _ int) uint32 { panic("unreachable") }
