package resp

import (
	"bytes"
	"math"
	"math/big"
	"strconv"
)

func (s *session) incrby(args [][]byte) {
	if step, ok := s.number(args[2]); ok {
		s.add(args[1], step)
	}
}

func (s *session) decrby(args [][]byte) {
	if step, ok := s.number(args[2]); ok && step == math.MinInt64 {
		s.fail("ERR decrement would overflow")
	} else if ok {
		s.add(args[1], -step)
	}
}

func (s *session) add(key []byte, step int64) {
	e := s.w.Tx.Find(key)
	var n int64
	if e.Exists() {
		var ok bool
		if n, ok = s.number(e.Value()); !ok {
			return
		}
	}
	sum := n + step
	if sum > n != (step > 0) {
		s.fail("ERR increment or decrement would overflow")
		return
	}
	s.w.Scratch = strconv.AppendInt(s.w.Scratch[:0], sum, 10)
	if s.succeeded(e.Set(s.w.Scratch, e.Attributes())) {
		s.integer(sum)
	}
}

// Redis computes in C's long double. These describe that type on x86-64.
const (
	floatPrecision   = 64
	maxFloatExponent = 16384
	minFloatExponent = -16444
	maxFloatText     = 5 << 10
	floatDecimals    = 17
)

func parseFloat(text []byte) (*big.Float, bool) {
	if len(text) >= maxFloatText || bytes.ContainsRune(text, '_') {
		return nil, false
	}
	unsigned, base := bytes.TrimLeft(text, "+-"), 10
	switch {
	case len(text)-len(unsigned) <= 1 && (is(unsigned, "inf") || is(unsigned, "infinity")):
		return new(big.Float).SetInf(text[0] == '-'), true
	case len(unsigned) > 2 && is(unsigned[:2], "0x"):
		base = 0
	case bytes.ContainsAny(text, "pP"): // Go allows a binary exponent on a decimal
		return nil, false
	}
	f, _, err := big.ParseFloat(string(text), base, floatPrecision, big.ToNearestEven)
	return f, err == nil && !f.IsInf() && minFloatExponent <= f.MantExp(nil) && f.MantExp(nil) <= maxFloatExponent
}

func (s *session) incrbyfloat(args [][]byte) {
	e := s.w.Tx.Find(args[1])
	sum, ok := new(big.Float), true
	if e.Exists() {
		sum, ok = parseFloat(e.Value())
	}
	step, stepOK := parseFloat(args[2])
	if !ok || !stepOK {
		s.fail("ERR value is not a valid float")
		return
	}
	if sum.IsInf() || step.IsInf() || sum.Add(sum, step).MantExp(nil) > maxFloatExponent {
		s.fail("ERR increment would produce NaN or Infinity")
		return
	}
	text := bytes.TrimSuffix(bytes.TrimRight(sum.Append(nil, 'f', floatDecimals), "0"), []byte("."))
	if string(text) == "-0" {
		text = text[1:]
	}
	if s.succeeded(e.Set(text, e.Attributes())) {
		s.bulk(text)
	}
}
