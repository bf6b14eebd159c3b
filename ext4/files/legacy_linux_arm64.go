package files

import "github.com/duet/duet/internal/system/hooked"

func addLegacyCalls(map[uintptr]hooked.CallFlags) {}

func modernize(*hooked.Call) {}
