package resp

import (
	"strings"
)

// redisVersion is the release whose replies these follow. Clients choose commands by it.
const redisVersion = "7.0.15"

func (s *session) ping(args [][]byte) {
	switch len(args) {
	case 1:
		s.raw("+PONG\r\n")
	case 2:
		s.bulk(args[1])
	default:
		s.fail(wrongArity("ping"))
	}
}

func (s *session) quit([][]byte) {
	s.ok()
	s.w.Hangup = true
}

func (s *session) reset([][]byte) {
	*s = session{w: s.w, id: s.id}
	s.raw("+RESET\r\n")
}

// login answers with an error if it fails.
func (s *session) login(user string, password []byte) bool {
	if user != "default" || s.w.Password.Required() && !s.w.Password.Matches(password) {
		s.fail("WRONGPASS invalid username-password pair or user is disabled.")
		return false
	}
	s.authenticated = true
	return true
}

func (s *session) auth(args [][]byte) {
	switch {
	case len(args) > 3:
		s.fail(syntaxError)
	case len(args) == 2 && !s.w.Password.Required():
		s.fail("ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?")
	case len(args) == 2 && s.login("default", args[1]), len(args) == 3 && s.login(string(args[1]), args[2]):
		s.ok()
	}
}

func (s *session) hello(args [][]byte) {
	version := int64(2)
	if s.resp3 {
		version = 3
	}
	if len(args) > 1 {
		var ok bool
		if version, ok = parseInt(args[1]); !ok {
			s.fail("ERR Protocol version is not an integer or out of range")
			return
		}
		if version != 2 && version != 3 {
			s.fail("NOPROTO unsupported protocol version")
			return
		}
		if !s.helloOptions(args[2:]) {
			return
		}
	}
	if !s.trusted() {
		s.fail("NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO AUTH <user> <pass> " +
			"option can be used to authenticate the client and select the RESP protocol version at the same time")
		return
	}
	s.resp3 = version == 3
	s.pairs(7)
	s.texts("server", "redis", "version", redisVersion, "proto")
	s.integer(version)
	s.texts("id")
	s.integer(s.id)
	s.texts("mode", "standalone", "role", "master", "modules")
	s.array(0)
}

func (s *session) helloOptions(options [][]byte) (ok bool) {
	for ok = true; ok && len(options) > 0; {
		switch {
		case is(options[0], "auth") && len(options) > 2:
			ok, options = s.login(string(options[1]), options[2]), options[3:]
		case is(options[0], "setname") && len(options) > 1:
			ok, options = s.setName(&s.name, options[1]), options[2:]
		default:
			s.fail("ERR Syntax error in HELLO option " + quoted(options[0]))
			return false
		}
	}
	return ok
}

// A subcommand's arity counts the command too.
type subcommand struct {
	name  string
	arity int
	run   func(s *session, args [][]byte)
}

func (s *session) runSubcommand(args [][]byte, table []subcommand) {
	parent := s.command.name
	for _, sub := range table {
		switch {
		case !is(args[1], sub.name):
			continue
		case len(args) != sub.arity && (sub.arity > 0 || len(args) < -sub.arity):
			s.fail(wrongArity(parent + "|" + sub.name))
		default:
			sub.run(s, args[2:])
		}
		return
	}
	if !is(args[1], "help") {
		s.fail("ERR unknown subcommand " + quoted(args[1]) + ". Try " + strings.ToUpper(parent) + " HELP.")
		return
	}
	s.array(len(table))
	for _, sub := range table {
		s.raw("+" + strings.ToUpper(parent+" "+sub.name) + "\r\n")
	}
}
