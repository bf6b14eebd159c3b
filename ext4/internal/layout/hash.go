package layout

import "math/bits"

// A HashVersion names the function that orders a directory's index.
type HashVersion uint8

const (
	legacyHash HashVersion = iota
	halfMD4Hash
	teaHash
	// unsignedHashes is added to each for its variant that reads bytes as unsigned.
	unsignedHashes
)

func (h HashVersion) Known() bool { return h < 2*unsignedHashes }

// Hash is the even number that a name is filed under.
func (g *Geometry) Hash(version HashVersion, name []byte) uint32 {
	signed := !g.unsignedHash && version < unsignedHashes
	state := g.hashSeed
	if state == [4]uint32{} {
		state = [4]uint32{0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476}
	}
	var hash uint32
	var words [8]uint32
	switch version % unsignedHashes {
	case halfMD4Hash:
		for ; len(name) > 0; name = name[min(32, len(name)):] {
			packName(words[:], name, signed)
			halfMD4(&state, &words)
		}
		hash = state[1]
	case teaHash:
		for ; len(name) > 0; name = name[min(16, len(name)):] {
			packName(words[:4], name, signed)
			tea(&state, &words)
		}
		hash = state[0]
	default:
		hash = legacy(name, signed)
	}
	// Linux keeps the highest value to mean the end of a directory.
	return min(hash&^1, 0xFFFFFFFC)
}

func widen(b byte, signed bool) uint32 {
	if signed {
		return uint32(int8(b))
	}
	return uint32(b)
}

// packName shifts the start of a name into words that were filled with its length.
func packName(words []uint32, name []byte, signed bool) {
	for i := range words {
		words[i] = uint32(len(name)) * 0x01010101
	}
	for i, b := range name[:min(len(name), 4*len(words))] {
		words[i/4] = words[i/4]<<8 + widen(b, signed)
	}
}

func legacy(name []byte, signed bool) uint32 {
	current, previous := uint32(0x12A3FE2D), uint32(0x37ABE8F9)
	for _, b := range name {
		next := previous + (current ^ widen(b, signed)*7152373)
		current, previous = next-next>>31*0x7FFFFFFF, current
	}
	return current << 1
}

// halfMD4 is the three rounds of RFC 1320 section 3.4 over eight words.
func halfMD4(state *[4]uint32, words *[8]uint32) {
	a, b, c, d := state[0], state[1], state[2], state[3]
	for i, word := range words {
		a, b, c, d = d, bits.RotateLeft32(a+(b&c|^b&d)+word, [...]int{3, 7, 11, 19}[i%4]), b, c
	}
	for i, k := range [...]int{1, 3, 5, 7, 0, 2, 4, 6} {
		a, b, c, d = d, bits.RotateLeft32(a+(b&c|b&d|c&d)+words[k]+0x5A827999, [...]int{3, 5, 9, 13}[i%4]), b, c
	}
	for i, k := range [...]int{3, 7, 2, 6, 1, 5, 0, 4} {
		a, b, c, d = d, bits.RotateLeft32(a+(b^c^d)+words[k]+0x6ED9EBA1, [...]int{3, 9, 11, 15}[i%4]), b, c
	}
	*state = [4]uint32{state[0] + a, state[1] + b, state[2] + c, state[3] + d}
}

// tea is sixteen cycles of the Tiny Encryption Algorithm, keyed by the first four words.
func tea(state *[4]uint32, key *[8]uint32) {
	y, z := state[0], state[1]
	for cycle := range uint32(16) {
		sum := (cycle + 1) * 0x9E3779B9
		y += (z<<4 + key[0]) ^ (z + sum) ^ (z>>5 + key[1])
		z += (y<<4 + key[2]) ^ (y + sum) ^ (y>>5 + key[3])
	}
	state[0] += y
	state[1] += z
}
