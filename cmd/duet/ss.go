package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/duet/duet/internal/operations/inspect"
)

func newSS(dir *string) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "ss NAME|PID", Short: "List a program's connections, listeners and UDP sockets", Args: takes(1),
		ValidArgsFunction: completeProgram(dir),
		RunE: func(cmd *cobra.Command, args []string) error {
			out := bufio.NewWriter(cmd.OutOrStdout())
			var printer socketPrinter = &socketTable{out: out}
			if asJSON {
				printer = &socketJSON{out: out}
			}
			return askProgram(cmd.Context(), *dir, args[0], func(target inspect.Target) error {
				err := target.Sockets(func(list []inspect.Socket) error {
					printer.add(list)
					return out.Flush()
				})
				if err != nil {
					return err
				}
				printer.finish()
				return out.Flush()
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// A socketPrinter prints sockets as they come, since there may be millions.
type socketPrinter interface {
	add([]inspect.Socket)
	finish()
}

type socketJSON struct {
	out   io.Writer
	begun bool
}

const jsonOpening = `{"sockets": [`

func (p *socketJSON) add(list []inspect.Socket) {
	for _, s := range list {
		before := ","
		if !p.begun {
			before, p.begun = jsonOpening, true
		}
		text, _ := json.Marshal(s) // it has just been decoded from JSON
		fmt.Fprintf(p.out, "%s\n  %s", before, text)
	}
}

func (p *socketJSON) finish() {
	if !p.begun {
		fmt.Fprint(p.out, jsonOpening)
	}
	fmt.Fprint(p.out, "\n]}\n")
}

// A socketTable's columns of addresses widen when they must, and never narrow.
type socketTable struct {
	out   io.Writer
	width int // zero until the heading is printed
}

func (p *socketTable) add(list []inspect.Socket) {
	first := p.width == 0
	p.width = max(p.width, len("255.255.255.255:65535"))
	for _, s := range list {
		p.width = max(p.width, len(s.Local.String()), len(s.Remote.String()))
	}
	if first {
		p.row("PROTO", "STATE", "RECV-Q", "SEND-Q", "LOCAL", "PEER", "RTT", "CWND", "RETRANS")
	}
	for _, s := range list {
		var rtt, cwnd, retransmits string
		if s.TCP != nil {
			rtt, cwnd, retransmits = "-", strconv.Itoa(s.TCP.CongestionWindow), fmt.Sprint(s.TCP.Retransmits)
			if s.TCP.RTT > 0 {
				rtt = (time.Duration(s.TCP.RTT) * time.Microsecond).String()
			}
		}
		peer := "*"
		if s.Remote.IsValid() {
			peer = s.Remote.String()
		}
		proto := s.Proto
		if s.SharedMemory {
			proto = "shm"
		}
		p.row(proto, s.State, strconv.Itoa(s.ReceiveQueue), strconv.Itoa(s.SendQueue), s.Local.String(), peer, rtt, cwnd, retransmits)
	}
}

func (p *socketTable) row(proto, state, received, sent, local, peer, rtt, cwnd, retransmits string) {
	line := fmt.Sprintf("%-5s  %-12s %7s %7s  %-*s  %-*s %9s %8s %8s", proto, state, received, sent, p.width, local, p.width, peer, rtt, cwnd, retransmits)
	fmt.Fprintln(p.out, strings.TrimRight(line, " "))
}

func (p *socketTable) finish() { p.add(nil) }
