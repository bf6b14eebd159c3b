package spec

import (
	"math"

	"github.com/duet/duet/nvme/internal/block"
)

// ParseHealth reads the answer to [GetHealthLog].
func ParseHealth(b []byte) (block.Health, error) {
	if len(b) < HealthLogSize {
		return block.Health{}, short("SMART log", len(b), HealthLogSize)
	}
	const dataUnit = 1000 * 512
	h := block.Health{
		CriticalWarning: b[0], SparePercent: int(b[3]), UsedPercent: int(b[5]),
		BytesRead: counter(b[32:], dataUnit), BytesWritten: counter(b[48:], dataUnit),
		PowerOnHours: counter(b[128:], 1), UnsafeShutdowns: counter(b[144:], 1), MediaErrors: counter(b[160:], 1),
	}
	if kelvin := int(le.Uint16(b[1:])); kelvin != 0 { // a software target has no thermometer
		h.Celsius = kelvin - 273
	}
	return h, nil
}

// counter scales a 128-bit count, and saturates.
func counter(b []byte, unit uint64) uint64 {
	if low := le.Uint64(b); le.Uint64(b[8:]) == 0 && low <= math.MaxUint64/unit {
		return low * unit
	}
	return math.MaxUint64
}
