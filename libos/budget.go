package libos

import (
	"fmt"
	"math"
	"runtime/debug"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"
)

const (
	// minBudget lets a few connections have full queues.
	minBudget = 4 << 20
	// budgetDivisor is near Linux's, which lets TCP have 9% of the machine (tcp_mem in tcp(7)).
	budgetDivisor = 8
	memoryCure    = "give a size of 4MiB or more, such as 512MiB, or leave it unset"
)

// parseMemory reads DUET_MEMORY, and returns zero if it is empty.
func parseMemory(text string) (int, error) {
	if text = strings.TrimSpace(text); text == "" {
		return 0, nil
	}
	size, err := humanize.ParseBytes(text)
	if err != nil || size == 0 || size > math.MaxInt {
		return 0, fmt.Errorf("DUET_MEMORY=%q is not a size; %s", text, memoryCure)
	}
	return int(size), nil
}

// checkMemory checks Config.Memory.
func checkMemory(memory int) error {
	if memory != 0 && memory < minBudget {
		return fmt.Errorf("DUET_MEMORY=%d bytes is too little; %s", memory, memoryCure)
	}
	return nil
}

// budget is Config.Memory or its default. That takes several files to find, so it is not a part of parse, which each dial to loopback calls.
func (s *settings) budget() int {
	if s.memory != 0 {
		return s.memory
	}
	return defaultBudget(memlimit.FromSystem, memlimit.FromCgroup)
}

// defaultBudget is a share of the least of GOMEMLIMIT and those limits that are known.
func defaultBudget(limits ...memlimit.Provider) int {
	least := min(uint64(debug.SetMemoryLimit(-1)), math.MaxInt)
	for _, read := range limits {
		if limit, err := read(); err == nil {
			least = min(least, limit)
		}
	}
	return max(int(least/budgetDivisor), minBudget)
}
