package conformance

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// maxSteps bounds a case, since definitions and repeats multiply.
const maxSteps = 1000

// A script is one case.
type script struct {
	name, rfc, section string
	families           []family
	settings           map[setting]bool
	differences        []string
	steps              []step
}

// A setting varies the subject before a case starts.
type setting string

const (
	realTimeouts setting = "timeouts"     // Linux keeps its least retransmission timeout
	tailProbes   setting = "probes"       // Linux sends tail-loss probes
	delayedACKs  setting = "delayed-acks" // Linux delays ACKs
	autoconf     setting = "autoconf"     // the subject starts with no IPv6 address
	wrap         setting = "wrap"         // the peer's sequence numbers wrap after 500 bytes
)

var settings = []setting{realTimeouts, tailProbes, delayedACKs, autoconf, wrap}

// A step is one line of a case.
type step struct {
	where, text string
	only        string // "duet" or "linux", within a difference
	verb        string
	args        []string
	result      string // the pattern for a call's result
	packet      packet

	timed bool          // a timer sends the packet
	soon  bool          // and sooner than any retransmission timeout
	delay time.Duration // at least this long after the last stimulus; or how long to wait
}

// A packet is a set of named fields: values to send, patterns to match, or what was decoded.
type packet map[string]string

func (p packet) String() string {
	words := []string{p["kind"]}
	for _, key := range slices.Sorted(maps.Keys(p)) {
		if key != "kind" {
			words = append(words, key+"="+p[key])
		}
	}
	return strings.Join(words, " ")
}

var (
	flagsWord    = regexp.MustCompile(`^([SFRAUEC]+|none)$`)
	citationForm = regexp.MustCompile(`^[0-9]{3,4} ([0-9]+(\.[0-9]+)*|"[A-Za-z ]+")$`)
)

// A parser keeps definitions from one file to the next.
type parser struct {
	definitions map[string][]string
	scripts     []*script
	defining    string
	current     *script
	differing   bool // the lines since "differs" have all named a subject
}

func (p *parser) parseFile(name, text string) error {
	if p.definitions == nil {
		p.definitions = map[string][]string{}
	}
	p.defining, p.current = "", nil
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(line, "#")
		where := fmt.Sprintf("%s:%d", name, i+1)
		if err := p.parseLine(where, strings.Fields(line)); err != nil {
			return fmt.Errorf("%s: %w", where, err)
		}
	}
	return nil
}

func (p *parser) parseLine(where string, words []string) error {
	if len(words) == 0 {
		return nil
	}
	rest := strings.Join(words[1:], " ")
	switch s := p.current; {
	case len(words) == 1 && slices.Contains([]string{"case", "define", "differs", "use"}, words[0]):
		return fmt.Errorf("%s needs a name", words[0])
	case words[0] == "case":
		p.current = &script{name: rest, families: []family{ipv4, ipv6}, settings: map[setting]bool{}}
		p.scripts, p.defining, p.differing = append(p.scripts, p.current), "", false
	case words[0] == "define":
		p.defining, p.definitions[rest] = rest, nil
	case p.defining != "":
		lines, err := p.expand(words)
		p.definitions[p.defining] = append(p.definitions[p.defining], lines...)
		if len(p.definitions[p.defining]) > maxSteps {
			return fmt.Errorf("more than %d lines; shorten the definition", maxSteps)
		}
		return err
	case s == nil:
		return errors.New(`a line outside any case; start with "case" or "define"`)
	case words[0] == "rfc":
		if !citationForm.MatchString(rest) {
			return errors.New("write rfc NUMBER SECTION")
		}
		s.rfc, s.section, _ = strings.Cut(rest, " ")
	case words[0] == "on":
		s.families = []family{family(rest)}
		if s.families[0] != ipv4 && s.families[0] != ipv6 {
			return errors.New("write on ipv4 or on ipv6")
		}
	case words[0] == "set":
		for _, word := range words[1:] {
			s.settings[setting(word)] = true
			if !slices.Contains(settings, setting(word)) {
				return fmt.Errorf("unknown setting %q; use one of %v", word, settings)
			}
		}
	case words[0] == "differs":
		s.differences, p.differing = append(s.differences, rest), true
	default:
		lines, err := p.expand(words)
		for i := 0; err == nil && i < len(lines); i++ {
			err = p.addStep(where, strings.Fields(lines[i]))
		}
		return err
	}
	return nil
}

// expand replaces "use NAME WORDS" by the definition, with the words in place of "...".
func (p *parser) expand(words []string) (lines []string, err error) {
	if words[0] != "use" {
		return []string{strings.Join(words, " ")}, nil
	}
	definition, ok := p.definitions[words[1]]
	if !ok {
		return nil, fmt.Errorf("%q is unknown; define it first", words[1])
	}
	for _, line := range definition {
		lines = append(lines, strings.Replace(line, "...", strings.Join(words[2:], " "), 1))
	}
	return lines, nil
}

func (p *parser) addStep(where string, words []string) (err error) {
	s := step{where: where, text: strings.Join(words, " "), result: "ok"}
	if len(words) > 0 && (words[0] == "duet:" || words[0] == "linux:") {
		s.only, words = strings.TrimSuffix(words[0], ":"), words[1:]
		if !p.differing {
			return errors.New(`a step for one subject; put "differs NAME" before it`)
		}
	} else {
		p.differing = false
	}
	if len(words) > 2 && words[0] == "after" {
		s.delay, err = time.ParseDuration(words[1])
		if err != nil {
			return err
		}
		s.timed, words = true, words[2:]
	} else if len(words) > 0 && (words[0] == "soon" || words[0] == "later") {
		s.timed, s.soon, words = true, words[0] == "soon", words[1:]
	}
	if len(words) == 0 || s.timed && words[0] != "out" {
		return errors.New(`a step is missing; "after", "soon" and "later" take an out`)
	}
	s.verb, s.args = words[0], words[1:]
	steps := []step{s}
	switch s.verb {
	case "in", "out", "watch":
		steps, err = packetSteps(s)
	case "wait":
		steps[0].delay, err = time.ParseDuration(strings.Join(s.args, " "))
	case "unwatch":
	default:
		err = parseCall(&steps[0])
	}
	p.current.steps = append(p.current.steps, steps...)
	if len(p.current.steps) > maxSteps {
		return fmt.Errorf("more than %d steps; shorten the case", maxSteps)
	}
	return err
}

func parseCall(s *step) error {
	if n := len(s.args); n >= 2 && s.args[n-2] == "->" {
		s.args, s.result = s.args[:n-2], s.args[n-1]
	}
	if c, ok := calls[s.verb]; !ok {
		return fmt.Errorf("unknown step %q", s.verb)
	} else if len(s.args) != c.args {
		return fmt.Errorf("%s takes %d arguments", s.verb, c.args)
	}
	return nil
}

// packetSteps makes several steps of a line with each= or times=.
func packetSteps(s step) (steps []step, err error) {
	p, err := parsePacket(s.args)
	if err != nil {
		return nil, err
	}
	number := func(key string) int {
		n, bad := strconv.ParseInt(p[key], 10, 32)
		err = errors.Join(err, bad)
		return int(n)
	}
	count, each := 1, 0
	if p["times"] != "" {
		count = number("times")
	} else if p["each"] != "" {
		if each = number("each"); each <= 0 || number("len")%each != 0 {
			return nil, errors.New("each= must divide the segment's length")
		}
		count = number("len") / each
	}
	if count < 1 || count > maxSteps {
		return nil, fmt.Errorf("a line must make 1 to %d packets", maxSteps)
	}
	delete(p, "times")
	delete(p, "each")
	for i := range count {
		s.packet = maps.Clone(p)
		if each > 0 {
			s.packet["seq"], s.packet["len"] = strconv.Itoa(number("seq")+i*each), strconv.Itoa(each)
		}
		steps = append(steps, s)
	}
	return steps, err
}

// parsePacket reads "FLAGS FROM[:TO] FIELDS" for TCP, and else "KIND FIELDS".
func parsePacket(words []string) (packet, error) {
	if len(words) == 0 {
		return nil, errors.New("a packet is missing")
	}
	p := packet{"kind": words[0]}
	if flagsWord.MatchString(words[0]) && len(words) > 1 {
		p = packet{"kind": "tcp", "flags": words[0], "seq": words[1], "len": "0"}
		if from, to, ok := strings.Cut(words[1], ":"); ok {
			start, badStart := strconv.Atoi(from)
			end, badEnd := strconv.Atoi(to)
			if badStart != nil || badEnd != nil || end < start {
				return nil, fmt.Errorf("%q is no range of bytes; write FROM:TO", words[1])
			}
			p["seq"], p["len"] = from, strconv.Itoa(end-start)
		}
		words = words[1:]
	} else if _, isICMP := icmpKinds[words[0]]; !isICMP && !slices.Contains(plainKinds, words[0]) {
		return nil, fmt.Errorf("unknown kind of packet %q", words[0])
	}
	for _, word := range words[1:] {
		key, value, valued := strings.Cut(word, "=")
		if !valued {
			value = "1"
		}
		p[key] = value
		if !slices.Contains(fieldNames, key) || value == "" {
			return nil, fmt.Errorf("unknown or empty field %q", word)
		}
	}
	return p, nil
}
