package plot

import "math"

const mostTicks = 6

// An axis runs from its first tick to its last.
type axis struct {
	ticks []float64
	log   bool
}

func (p Panel) axis() axis {
	least, most := math.Inf(1), 0.0
	for _, s := range p.Series {
		for _, point := range s.Points {
			if point.Value > 0 {
				least, most = min(least, point.Value), max(most, point.Value)
			}
		}
	}
	if most == 0 {
		return axis{ticks: []float64{0, 1}}
	}
	a := axis{log: p.Kind == LogLines}
	if a.log {
		for power := math.Floor(math.Log10(least)); power <= math.Floor(math.Log10(most))+1; power++ {
			a.ticks = append(a.ticks, math.Pow(10, power))
		}
		return a
	}
	step := TickStep(most)
	for i := range int(math.Ceil(most/step)) + 1 {
		a.ticks = append(a.ticks, float64(i)*step)
	}
	return a
}

// share is how far up the axis a value lies, from 0 to 1.
func (a axis) share(value float64) float64 {
	low, high := a.ticks[0], a.ticks[len(a.ticks)-1]
	if value = max(value, low); a.log {
		return math.Log(value/low) / math.Log(high/low)
	}
	return value / high
}

// TickStep is a power of ten times 1, 2 or 5.
func TickStep(span float64) float64 {
	unit := math.Pow10(int(math.Floor(math.Log10(span / mostTicks))))
	for _, times := range []float64{1, 2, 5} {
		if span <= mostTicks*times*unit {
			return times * unit
		}
	}
	return 10 * unit
}
