//go:build linux

package suite

import (
	"fmt"
	"strings"
)

// jumbo is the case with MTU 9000, as part of another sweep. The targets are for MTU 1500.
func jumbo(c Case, sweep string) Case {
	c.Name += "-jumbo"
	c.Title += fmt.Sprint(", MTU ", jumboMTU)
	c.Place.Sweep, c.Targets, c.tune = sweep, nil, jumboFrames
	return c
}

// sizeLabel is for a power of two.
func sizeLabel(size int) string {
	switch {
	case size >= 1<<20:
		return fmt.Sprint(size>>20, " MiB")
	case size >= 1<<10:
		return fmt.Sprint(size>>10, " KiB")
	}
	return fmt.Sprint(size, " B")
}

var shortUnits = strings.NewReplacer(" MiB", "m", " KiB", "k", " B", "")

func sizeName(size int) string { return shortUnits.Replace(sizeLabel(size)) }
