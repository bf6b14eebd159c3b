package resp

// This file has the commands with which redis-cli examines keys. None of them counts as a use.

var memorySubcommands = []subcommand{{"usage", -3, (*session).memoryUsage}}

func (s *session) memory(args [][]byte) { s.runSubcommand(args, memorySubcommands) }

// memoryUsage checks SAMPLES, which means nothing for a string.
func (s *session) memoryUsage(args [][]byte) {
	for options := args[1:]; len(options) > 0; options = options[2:] {
		if len(options) < 2 || !is(options[0], "samples") {
			s.fail(syntaxError)
			return
		}
		samples, ok := s.number(options[1])
		if !ok {
			return
		}
		if samples < 0 {
			s.fail(syntaxError)
			return
		}
	}
	if e := s.w.Tx.Find(args[0]); e.Exists() {
		s.integer(int64(e.Size()))
	} else {
		s.null()
	}
}

var objectSubcommands = []subcommand{
	{"idletime", 3, func(s *session, args [][]byte) {
		if e := s.w.Tx.Find(args[0]); e.Exists() {
			s.integer(e.Idle())
		} else {
			s.null()
		}
	}},
	{"freq", 3, func(s *session, args [][]byte) {
		if s.w.Tx.Find(args[0]).Exists() {
			s.fail("ERR An LFU maxmemory policy is not selected, access frequency not tracked. kv has no such policy; use OBJECT IDLETIME.")
		} else {
			s.null()
		}
	}},
}

func (s *session) object(args [][]byte) { s.runSubcommand(args, objectSubcommands) }

// readOnly gives the only error that lets redis-cli 7.2 and later go on to examine keys.
func (s *session) readOnly([][]byte) { s.fail("ERR This instance has cluster support disabled") }
