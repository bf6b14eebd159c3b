package resp

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/duet/duet/examples/kv/internal/protocol"
)

// maxName bounds each text that CLIENT SETNAME and CLIENT SETINFO make a connection hold.
const maxName = 4 << 10

var clientSubcommands = []subcommand{
	{"id", 2, func(s *session, _ [][]byte) { s.integer(s.id) }},
	{"info", 2, func(s *session, _ [][]byte) { s.listClients([]protocol.ClientInfo{s.w.Serving.Info()}) }},
	{"list", -2, (*session).clientList},
	{"setinfo", 4, (*session).clientSetInfo},
	{"setname", 3, func(s *session, args [][]byte) {
		if s.setName(&s.name, args[0]) {
			s.ok()
		}
	}},
	{"getname", 2, func(s *session, _ [][]byte) {
		if s.name == "" {
			s.null()
		} else {
			s.texts(s.name)
		}
	}},
}

func (s *session) client(args [][]byte) { s.runSubcommand(args, clientSubcommands) }

// setName answers with an error if it fails. The characters that it refuses would break the lines of CLIENT LIST.
func (s *session) setName(field *string, name []byte) bool {
	switch {
	case slices.ContainsFunc(name, func(b byte) bool { return b < '!' || b > '~' }):
		s.fail("ERR Client names cannot contain spaces, newlines or special characters.")
	case len(name) > maxName:
		s.fail("ERR client name exceeds maximum allowed size (4096 bytes)")
	default:
		*field = string(name)
		return true
	}
	return false
}

func (s *session) clientSetInfo(args [][]byte) {
	field := &s.library
	if is(args[0], "lib-ver") {
		field = &s.libraryVersion
	} else if !is(args[0], "lib-name") {
		s.fail("ERR Unrecognized option " + quoted(args[0]))
		return
	}
	if s.setName(field, args[1]) {
		s.ok()
	}
}

func (s *session) State() protocol.ClientState {
	state := protocol.ClientState{Name: s.name, Library: s.library, LibraryVersion: s.libraryVersion, Database: int(s.db)}
	if s.command != nil {
		state.Command = s.command.name
	}
	if s.transaction != nil {
		state.InTransaction, state.Queued = true, s.transaction.count
	}
	return state
}

func (s *session) clientList(args [][]byte) {
	clients := s.w.Clients.All()
	s.w.Tx.AddWork(len(clients) << 10)
	switch {
	case len(args) == 0, len(args) == 2 && is(args[0], "type") && is(args[1], "normal"):
	case len(args) == 2 && is(args[0], "type"):
		if !slices.ContainsFunc([]string{"master", "replica", "slave", "pubsub"}, func(kind string) bool { return is(args[1], kind) }) {
			s.fail("ERR Unknown client type " + quoted(args[1]))
			return
		}
		clients = nil
	case len(args) > 1 && is(args[0], "id"):
		wanted := map[int64]bool{}
		for _, arg := range args[1:] {
			id, ok := parseInt(arg)
			if !ok {
				s.fail("ERR Invalid client ID")
				return
			}
			wanted[id] = true
		}
		clients = slices.DeleteFunc(clients, func(c protocol.ClientInfo) bool { return !wanted[c.ID] })
	default:
		s.fail(syntaxError)
		return
	}
	s.listClients(clients)
}

// listClients leaves out the fields of Redis that kv has no true figure for.
func (s *session) listClients(clients []protocol.ClientInfo) {
	var text []byte
	now := s.w.Tx.Now() / 1000
	for _, c := range clients {
		if c.ID == s.id { // its listing is as of its last batch
			c.Active, c.ClientState = now, s.State()
		}
		flags, queued := "N", -1
		if c.InTransaction {
			flags, queued = "x", c.Queued
		}
		text = fmt.Appendf(text, "id=%d addr=%s laddr=%s name=%s age=%d idle=%d flags=%s db=%d sub=0 psub=0 ssub=0 multi=%d cmd=%s user=default lib-name=%s lib-ver=%s\n",
			c.ID, c.Addr, c.LocalAddr, c.Name, max(now-c.Opened, 0), max(now-c.Active, 0), flags, c.Database, queued, cmp.Or(c.Command, "NULL"), c.Library, c.LibraryVersion)
		if !s.hasRoom(len(text)) {
			return
		}
	}
	s.verbatim(text)
}
