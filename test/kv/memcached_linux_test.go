package kv

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
)

// A "/" ends a line, <size> is that of the data on the next, and <cas> is the
// key's present token. Times are long past or a day away at least.
var (
	textCommands = []string{
		"get <k>", "get <k> <k>  <k>", "gets <k> <k>", "gat <time> <k> <k>", "gats <time> <k>",
		"<store> <k> <flags> <time> <size> <noreply> / <v>", "set <k> 0 0 <size> / <v>", "set <k> 0 0 <size> / <n>", "cas <k> <flags> <time> <size> <token> <noreply> / <v>",
		"incr <k> <n> <noreply>", "decr <k> <n> <noreply>", "delete <k> <delete>", "touch <k> <time> <noreply>", "<rare>",
		"mg <k> <mg> <mg> <mg>", "mg <k> v s f k", "ms <k> <size> <ms> <ms> / <v>", "md <k> <md> <md>", "ma <k> <ma> <ma> <ma>", "mg YQ== b v", "ms AAE= 1 b k / x", "mg AAE= b k v",
	}
	textChoices = map[string][]string{
		"<rare>": {
			"", "nosuch", "get", "gat", "gat x a", "set a", "set a 0 0 x", "set a 0 0 -1", "set a x 0 1", "set a 0 x 1", "set a 0 0 1 / abc", "incr a", "delete", "touch a", "touch a x",
			"verbosity 0", "verbosity 0 noreply", "verbosity", "flush_all x", "shutdown", "stats nosuch", "mg", "ms a", "ms a x", "md", "ma", "mg a v v", "mg a Y", "mg a Tx", "me nosuch",
			"delete " + strings.Repeat("k", 251), "incr " + strings.Repeat("k", 251) + " 1", "mg " + strings.Repeat("k", 251) + " v",
		},
		"<k>":       {"a", "b", "c", "d", strings.Repeat("k", 250)},
		"<v>":       {"<empty>", "x", "hello", "a<crlf>b", "<n>", "12<space>", strings.Repeat("long", 200)},
		"<n>":       {"0", "1", "9", "10", "1000", "18446744073709551615", "18446744073709551616", "-1", "x"},
		"<store>":   {"set", "add", "replace", "append", "prepend"},
		"<flags>":   {"0", "7", "4294967295"},
		"<time>":    {"0", "0", "0", "100000", "2100000000", "-1"},
		"<token>":   {"<cas>", "<cas>", "0", "18446744073709551615"},
		"<noreply>": {"", "", "noreply"},
		"<delete>":  {"", "", "0", "noreply", "0 noreply", "5"},
		"<mg>":      {"", "v", "s", "f", "k", "c", "q", "Oopaque", "T100000", "N100000", "R5", "u"},
		"<ms>":      {"", "q", "k", "Oo", "F5", "T100000", "ME", "MA", "MP", "MR", "MS", "C<cas>", "C1 I"},
		"<md>":      {"", "q", "k", "Oo", "I", "I T100000", "C<cas>", "C18446744073709551615"},
		"<ma>":      {"", "v", "k", "Oo", "N0", "N0 J13", "D5", "MD", "M+", "MX", "C<cas>", "C18446744073709551615"},
	}
	casInDebug = regexp.MustCompile(`cas=(\d+)`)
	casInReply = regexp.MustCompile(`(?m)^(VALUE \S+ \d+ \d+ |(?:HD|VA)\b.* c)[1-9]\d*`)
)

func startComparableMemcached(t *testing.T) server {
	if version := tool(t, nil, "memcached", "--version"); !strings.Contains(version, "1.6.18") {
		testenv.Missing(t, "kv follows memcached 1.6.18, and this is "+version)
	}
	return startMemcached(t)
}

// text returns the replies to a request, which may be none.
func (c conn) text(request string) (replies string) {
	c.send(request + "\r\nversion\r\n")
	for {
		line := c.line()
		if strings.HasPrefix(line, "VERSION") {
			return replies
		}
		replies += line
	}
}

func (c conn) textStep(words []string) string {
	request, data, hasData := strings.Cut(strings.Join(words, " "), " / ")
	if strings.Contains(request, "<cas>") {
		cas := "1"
		if found := casInDebug.FindStringSubmatch(c.text("me " + words[1])); found != nil {
			cas = found[1]
		}
		request = strings.ReplaceAll(request, "<cas>", cas)
	}
	if hasData {
		request = strings.ReplaceAll(request, "<size>", strconv.Itoa(len(data))) + "\r\n" + data
	}
	return casInReply.ReplaceAllString(c.text(request), "${1}CAS")
}

func TestTextRepliesAgreeWithMemcached(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			theirs, ours := dial(t, startComparableMemcached(t).memcache()), dial(t, startKV(t, links[seed%2]).memcache())
			for _, c := range []conn{theirs, ours} {
				c.text("set first 0 0 0\r\n") // takes memcached's token 1
			}
			var history []string
			for step, mismatches := 0, 0; step < stepsPerSeed && mismatches < 10; step++ {
				words := expand(r, pick(r, textCommands...), textChoices)
				history = append(history[max(0, len(history)-3):], fmt.Sprintf("%.10q", words))
				if want, got := theirs.textStep(words), ours.textStep(words); want != got {
					t.Errorf("step %d: memcached says %.80q and kv %.80q to the last of %s", step, want, got, history)
					theirs.text("delete " + words[min(1, len(words)-1)])
					ours.text("delete " + words[min(1, len(words)-1)])
					mismatches++
				}
			}
		})
	}
}

type packet struct {
	opcode             byte
	status             uint16
	opaque             uint32
	cas                uint64
	extras, key, value string
}

const (
	opGet  = 0x00
	opNoop = 0x0a
)

func (p packet) encode() string {
	b := binary.BigEndian.AppendUint16([]byte{0x80, p.opcode}, uint16(len(p.key)))
	b = binary.BigEndian.AppendUint32(append(b, byte(len(p.extras)), 0, 0, 0), uint32(len(p.extras+p.key+p.value)))
	return string(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(b, p.opaque), p.cas)) + p.extras + p.key + p.value
}

func (c conn) packet() packet {
	h := c.bytes(24)
	require.EqualValues(c.t, 0x81, h[0])
	body := string(c.bytes(int(binary.BigEndian.Uint32(h[8:]))))
	extras, key := int(h[4]), int(binary.BigEndian.Uint16(h[2:]))
	return packet{h[1], binary.BigEndian.Uint16(h[6:]), binary.BigEndian.Uint32(h[12:]), binary.BigEndian.Uint64(h[16:]), body[:extras], body[extras : extras+key], body[extras+key:]}
}

// binary returns the responses to a request, which may be none.
func (c conn) binary(request packet) (responses []packet) {
	c.send(request.encode() + packet{opcode: opNoop}.encode())
	for p := c.packet(); p.opcode != opNoop; p = c.packet() {
		responses = append(responses, p)
	}
	return responses
}

func (c conn) binaryStep(request packet) []packet {
	if request.cas == 1 { // stands for the present token
		request.cas = c.binary(packet{opcode: opGet, key: request.key})[0].cas
	}
	responses := c.binary(request)
	for i := range responses {
		responses[i].cas = min(responses[i].cas, 1)
	}
	return responses
}

func randomPacket(r *rand.Rand) packet {
	u32 := func(choices ...uint32) string { return string(binary.BigEndian.AppendUint32(nil, pick(r, choices...))) }
	u64 := func(choices ...uint64) string { return string(binary.BigEndian.AppendUint64(nil, pick(r, choices...))) }
	p := packet{key: pick(r, "a", "b", "c", "with space\r\n"), opaque: r.Uint32(), cas: pick[uint64](r, 0, 0, 0, 1, 1<<63)}
	value, exptime := pick(r, "", "5", "99", "hello", strings.Repeat("long", 200)), u32(0, 100000)
	switch r.IntN(7) {
	case 0, 1:
		p.opcode = pick[byte](r, 0x00, 0x09, 0x0c, 0x0d)
	case 2:
		p.opcode, p.extras, p.value = pick[byte](r, 0x01, 0x02, 0x03, 0x11, 0x12, 0x13), u32(0, 7)+exptime, value
	case 3:
		p.opcode, p.value = pick[byte](r, 0x0e, 0x0f, 0x19, 0x1a), value
	case 4:
		p.opcode, p.extras = pick[byte](r, 0x05, 0x06, 0x15, 0x16), u64(1, 95, 1<<64-1)+u64(0, 100)+u32(0, 100000, 1<<32-1)
	case 5:
		p.opcode, p.extras = pick[byte](r, 0x1c, 0x1d, 0x1e, 0x23, 0x24), exptime
	default:
		p.opcode = pick[byte](r, 0x04, 0x14)
	}
	return p
}

func TestBinaryRepliesAgreeWithMemcached(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			theirs, ours := dial(t, startComparableMemcached(t).memcache()), dial(t, startKV(t, links[seed%2]).memcache())
			for step := range stepsPerSeed {
				request := randomPacket(r)
				require.Equal(t, theirs.binaryStep(request), ours.binaryStep(request), "step %d: %#v", step, request)
			}
		})
	}
}
