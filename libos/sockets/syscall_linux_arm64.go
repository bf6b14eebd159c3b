package sockets

func addLegacyCalls(map[uintptr]CallFlags) {}
