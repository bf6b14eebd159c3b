package conformance

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// resolve replaces a name, a variable or "IPV4/IPV6" by its value.
func (r *run) resolve(word string) string {
	if both, ok := names[word]; ok {
		return pick(r.family, both[0], both[1])
	}
	if inner, ok := strings.CutPrefix(word, "solicited:"); ok {
		return solicitedNode(must(netip.ParseAddr(r.resolve(inner)))).String()
	}
	if four, six, ok := strings.Cut(word, "/"); ok && !strings.Contains(word, ":") {
		return pick(r.family, four, six)
	}
	return cmp.Or(r.variables[word], word)
}

// matches compares a value, which is empty if the field is absent, with a pattern.
func (r *run) matches(pattern, value string) bool {
	if first, second, ok := strings.Cut(pattern, "&"); ok {
		return r.matches(first, value) && r.matches(second, value)
	}
	if first, second, ok := strings.Cut(pattern, "|"); ok {
		return r.matches(first, value) || r.matches(second, value)
	}
	if inner, ok := strings.CutPrefix(pattern, "!"); ok {
		return !r.matches(inner, value)
	}
	pattern = r.resolve(pattern)
	if low, high, ok := strings.Cut(pattern, ".."); ok {
		n, err := strconv.Atoi(value)
		return err == nil && n >= must(strconv.Atoi(r.resolve(low))) && (high == "" || n <= must(strconv.Atoi(r.resolve(high))))
	}
	if prefix, err := netip.ParsePrefix(pattern); err == nil {
		addr, err := netip.ParseAddr(value)
		return err == nil && prefix.Contains(addr)
	}
	switch {
	case value == "":
		return pattern == "-"
	case strings.HasPrefix(pattern, "$"):
		r.variables[pattern] = value
		return true
	}
	return pattern == "*" || pattern == value
}

// mismatch returns the first field of got that does not match, if there is one.
func (r *run) mismatch(want, got packet) string {
	if want["kind"] != got["kind"] {
		return "kind"
	}
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if !r.matches(want[key], got[key]) {
			return key
		}
	}
	return ""
}

// withDefaults adds what an "out" step demands without saying so.
func withDefaults(want packet) packet {
	p := packet{}
	switch kind := want["kind"]; {
	case kind == "tcp":
		p = packet{"src": "subject", "dst": "peer", "dport": strconv.Itoa(peerPort), "sack": "-"}
	case kind == "udp" || kind == "pong":
		p = packet{"src": "subject", "dst": "peer"}
	case strings.HasSuffix(kind, "-unreachable") || strings.HasPrefix(kind, "bad-"):
		p = packet{"src": "subject", "dst": "peer", "quote": "28.."}
	}
	maps.Copy(p, want)
	delete(p, "fresh")
	return p
}
