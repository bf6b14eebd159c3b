package sockets

import "github.com/duet/duet/internal/system/hooked"

func addLegacyCalls(map[uintptr]hooked.CallFlags) {}
