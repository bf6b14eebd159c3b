package doctor

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"github.com/duet/duet/internal/addressing/netconf"
)

// A Verdict is the outcome of a check.
type Verdict string

// The verdicts. With advice a link works, but could work better.
const (
	OK      Verdict = "ok"
	Advice  Verdict = "advice"
	Problem Verdict = "problem"
)

// A Check is one fact about the machine.
type Check struct {
	Subject string  `json:"subject"`
	Verdict Verdict `json:"verdict"`
	Fact    string  `json:"fact"`
	// Command mends it, in a root shell. It is empty where no command can.
	Command string `json:"command,omitempty"`
}

// A Link is a value of DUET_LINK, or a drive's URL.
type Link struct {
	Name  string `json:"name"`
	Works bool   `json:"works"`
	// Needs has the subjects of the problems that are in its way.
	Needs []string `json:"needs"`
}

// A Report is all that was found.
type Report struct {
	Checks []Check `json:"checks"`
	Links  []Link  `json:"links"`
}

// Options say what to examine.
type Options struct {
	// Device is an interface or a PCI address. If it is empty, all are examined.
	Device string
	// Dir is the folder of control sockets, if not the usual one.
	Dir string
}

// TrialOptions say what [Try] is to open, and whom it is to reach.
type TrialOptions struct {
	// Options' Device may also be a whole link, such as "dpdk:0000:01:10.0,mtu=9000".
	Options
	// Network has the addresses to use. If it is empty they are the host's on that interface, or else come from DHCP.
	Network netconf.Config
	VLAN    uint16
	// Neighbours are machines that answer ping. If there are none, the gateways are tried.
	Neighbours []netip.Addr
	// Flags are the command's other words, for the trials that a report suggests.
	Flags []string
}

func ok(subject, format string, args ...any) Check {
	return Check{Subject: subject, Verdict: OK, Fact: fmt.Sprintf(format, args...)}
}

func advice(subject, format string, args ...any) Check {
	return Check{Subject: subject, Verdict: Advice, Fact: fmt.Sprintf(format, args...)}
}

func problem(subject, format string, args ...any) Check {
	return Check{Subject: subject, Verdict: Problem, Fact: fmt.Sprintf(format, args...)}
}

// run adds the command that mends a check. Each word is quoted for the shell.
func (c Check) run(format string, words ...string) Check {
	quoted := make([]any, len(words))
	for i, word := range words {
		quoted[i] = quote(word)
	}
	c.Command = fmt.Sprintf(format, quoted...)
	return c
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// note records checks, and returns them for [Report.judge].
func (r *Report) note(checks ...Check) []Check {
	r.Checks = append(r.Checks, checks...)
	return checks
}

// judge records a link, which works unless one of the checks that it rests on found a problem.
func (r *Report) judge(name string, restsOn ...[]Check) {
	link := Link{Name: name, Needs: []string{}}
	for _, checks := range restsOn {
		for _, c := range checks {
			if c.Verdict == Problem {
				link.Needs = append(link.Needs, c.Subject)
			}
		}
	}
	link.Works = len(link.Needs) == 0
	r.Links = append(r.Links, link)
}
