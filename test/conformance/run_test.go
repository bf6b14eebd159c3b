package conformance

import (
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

var (
	patience = flag.Duration("patience", 30*time.Second, "how long to wait for a packet that must come")
	dawdle   = flag.Duration("dawdle", 0, "a pause before each check of silence, to find scripts that race a short timer")
)

// A subject is the stack under test: Duet or Linux. None of its calls blocks.
type subject interface {
	sockets

	inject(frame []byte)
	// next returns the next frame that the subject sends, or nil at the deadline.
	next(deadline time.Duration) []byte
	now() time.Duration
	sleep(time.Duration)
	// tolerates reports whether the step's packet may come so long after the last stimulus.
	tolerates(s step, took time.Duration) bool
	addresses() []netip.Addr
}

// A failure ends a run. Only [play] recovers it, which spares every field's conversion an error path.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func demand(ok bool, format string, args ...any) {
	if !ok {
		check(fmt.Errorf(format, args...))
	}
}

// A run plays one script against one subject, and acts as all the rest of the network.
type run struct {
	subject subject
	family  family

	sent      []sentPacket // and not yet taken by a step
	watched   []packet
	variables map[string]string
	stimulus  time.Duration // when the last one began
	log       []string

	lastIn, lastOut         []byte // IP packets
	port                    int
	peerStart, subjectStart uint32
	subjectStarted          bool
	subjectStamp            uint32
	readAt, written         uint32
}

// play returns the first departure from the script, with what led up to it.
func play(s *script, f family, subjectName string, h subject) (err error) {
	r := &run{subject: h, family: f, port: subjectPort, peerStart: 1e9, variables: map[string]string{}}
	if s.settings[wrap] {
		r.peerStart = 1<<32 - 501
	}
	r.readAt = r.peerStart + 1
	where := ""
	defer func() {
		switch caught := recover().(type) {
		case nil:
		case failure:
			for _, e := range r.sent {
				r.log = append(r.log, "    then "+r.describe(e).String())
			}
			err = fmt.Errorf("%s: %w\n%s", where, caught.error, strings.Join(r.log, "\n"))
		default:
			panic(caught)
		}
	}()
	for _, step := range s.steps {
		if step.only == "" || step.only == subjectName {
			where, r.log = step.where, append(r.log, "  "+step.text)
			r.take(step)
		}
	}
	r.demandSilence()
	return nil
}

func (r *run) take(s step) {
	switch s.verb {
	case "out":
		r.expect(s)
	case "watch":
		r.watched = append(r.watched, s.packet)
	case "unwatch":
		r.watched = nil
		r.sent = slices.DeleteFunc(r.sent, func(e sentPacket) bool { return slices.Contains(chatter, e.fields["kind"]) })
	case "wait":
		r.demandSilence()
		r.subject.sleep(s.delay)
	case "in":
		r.demandSilence()
		frame := r.encode(s.packet)
		r.stimulus = r.subject.now()
		r.subject.inject(frame)
	default:
		r.demandSilence()
		r.stimulus = r.subject.now()
		result := calls[s.verb].do(r, s.args)
		demand(r.matches(s.result, result), "the result is %s", result)
	}
}

func (r *run) demandSilence() {
	r.subject.sleep(*dawdle)
	r.settle()
	demand(len(r.sent) == 0, "the subject has sent more than the script expects")
}

func (r *run) expect(s step) {
	if len(r.sent) == 0 {
		r.settle()
	}
	for deadline := r.subject.now() + *patience; s.timed && len(r.sent) == 0; {
		frame := r.subject.next(deadline)
		demand(frame != nil, "nothing came in %v", *patience)
		r.receive(frame)
	}
	demand(len(r.sent) > 0, "the subject has sent nothing")
	if s.packet["fresh"] != "" {
		r.subjectStarted = false
	}
	got := r.pop()
	field := r.mismatch(withDefaults(s.packet), got)
	demand(field == "", "wrong %s in %v", field, got)
	took := r.subject.now() - r.stimulus
	demand(r.subject.tolerates(s, took), "it came after %v", took)
}

func (r *run) pop() packet {
	e := r.sent[0]
	r.sent, r.lastOut = r.sent[1:], e.ip
	return r.describe(e)
}

func (r *run) describe(e sentPacket) packet {
	if e.tcp != nil {
		r.describeTCP(e.fields, e.tcp)
	}
	return e.fields
}

// settle collects all that the subject has to say without a timer. A subject takes
// frames in order, so that is whatever precedes its answer to a sentinel: an
// ARP probe, which changes nothing in it (RFC 5227 section 2.1.1).
func (r *run) settle() {
	for again := true; again; {
		again = false
		r.subject.inject(r.encodeARP(packet{"kind": "who-has", "sender": "0.0.0.0", "mac": sentinelMAC.String()}))
		for deadline := r.subject.now() + *patience; ; {
			frame := r.subject.next(deadline)
			demand(frame != nil, "the sentinel got no answer")
			if slices.Equal(frame[:len(sentinelMAC)], sentinelMAC) {
				break
			}
			again = r.receive(frame) || again
		}
	}
}

// receive queues a frame for the script, or deals with it. It reports whether it sent the subject an answer.
func (r *run) receive(frame []byte) (answered bool) {
	for _, e := range r.decode(frame) {
		watched := slices.ContainsFunc(r.watched, func(want packet) bool { return r.mismatch(want, e.fields) == "" })
		switch {
		case e.tcp != nil && e.tcp.DstPort >= floodPort:
		case watched || !slices.Contains(chatter, e.fields["kind"]):
			r.sent = append(r.sent, e)
		default:
			answered = r.answerNeighbour(e.fields) || answered
		}
	}
	return answered
}

func (r *run) answerNeighbour(question packet) bool {
	for _, name := range []string{"peer", "router"} {
		if question["target"] != r.resolve(name) {
			continue
		}
		answer := packet{"kind": "is-at", "sender": name, "mac": name + "-mac"}
		if r.family == ipv6 {
			answer = packet{"kind": "na", "src": name, "dst": question["src"], "target": name, "mac": name + "-mac", "solicited": "1", "override": "1"}
			answer.mark("router", name == "router")
		}
		scripted := r.lastIn
		r.subject.inject(r.encode(answer))
		r.lastIn = scripted
		return true
	}
	return false
}
