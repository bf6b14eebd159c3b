package gocmd

import (
	"fmt"
	"slices"
	"strings"
)

// A goFlag is a flag of the go command. One that was given without a value has the value "true".
type goFlag struct{ name, value string }

func (f goFlag) String() string { return "-" + f.name + "=" + f.value }

// valueFlags are the flags of build, install, run and test whose value may be the next argument.
var valueFlags = strings.Fields(`C asmflags buildmode compiler covermode coverpkg debug-actiongraph
	debug-runtime-trace debug-trace exec gccgoflags gcflags installsuffix ldflags mod modfile o overlay p
	pgo pkgdir tags toolexec
	bench benchtime blockprofile blockprofilerate count coverprofile cpu cpuprofile fuzz fuzzminimizetime
	fuzztime list memprofile memprofilerate mutexprofile mutexprofilefraction outputdir parallel run
	shuffle skip timeout trace vet`)

// A commandLine holds the arguments of the go command.
type commandLine struct {
	verb string
	// dir is the value of -C, which must be the first flag.
	dir   string
	flags []goFlag
	// target is the first package or file.
	target string
	// rest is what follows the verb, without -C and -toolexec.
	rest []string
}

func parseCommandLine(args []string) (line commandLine, err error) {
	if len(args) == 0 || !slices.Contains(Verbs, args[0]) {
		return line, fmt.Errorf("duet go takes one of %s first; use plain go for other commands", strings.Join(Verbs, ", "))
	}
	line.verb, args = args[0], args[1:]
	for first := true; len(args) > 0; first = false {
		if args[0] == "--" || args[0] == "-args" || args[0] == "--args" {
			break
		}
		if !strings.HasPrefix(args[0], "-") {
			if line.target == "" {
				line.target = args[0]
			}
			// Only go test takes flags after the packages.
			if line.verb != "test" {
				break
			}
			line.rest, args = append(line.rest, args[0]), args[1:]
			continue
		}
		f, hasValue := parseFlag(args[0])
		used := 1
		if !hasValue && slices.Contains(valueFlags, strings.TrimPrefix(f.name, "test.")) {
			if len(args) == 1 {
				return line, fmt.Errorf("the flag %s needs a value; see `go help %s`", args[0], line.verb)
			}
			f.value, used = args[1], 2
		}
		line.flags = append(line.flags, f)
		if f.name == "C" && first {
			line.dir = f.value
		} else if f.name != "toolexec" {
			line.rest = append(line.rest, args[:used]...)
		}
		args = args[used:]
	}
	line.rest = append(line.rest, args...)
	return line, nil
}

func parseFlag(arg string) (f goFlag, hasValue bool) {
	f.name, f.value, hasValue = strings.Cut(strings.TrimLeft(arg, "-"), "=")
	if !hasValue {
		f.value = "true"
	}
	return f, hasValue
}

// namesVersion reports whether the target has the form package@version.
func (l commandLine) namesVersion() bool {
	return (l.verb == "install" || l.verb == "run") && strings.Contains(l.target, "@") &&
		!strings.HasPrefix(l.target, ".") && !strings.HasPrefix(l.target, "/") && !strings.HasSuffix(l.target, ".go")
}

// with returns the arguments, with one more flag.
func (l commandLine) with(flag string) []string {
	args := []string{l.verb}
	if l.dir != "" {
		args = append(args, "-C", l.dir)
	}
	return append(append(args, flag), l.rest...)
}

func parseGOFLAGS(value string) (flags []goFlag, err error) {
	words, err := splitQuoted(value)
	if err != nil {
		return nil, fmt.Errorf("GOFLAGS: %w", err)
	}
	for _, word := range words {
		f, _ := parseFlag(word)
		flags = append(flags, f)
	}
	return flags, nil
}

const spaces = " \t\r\n"

// splitQuoted splits a list as the go command does: a word may be in single or double quotes, and
// nothing is escaped.
func splitQuoted(list string) (words []string, err error) {
	for {
		list = strings.TrimLeft(list, spaces)
		if list == "" {
			return words, nil
		}
		var word string
		if quote := list[:1]; quote == `"` || quote == "'" {
			var closed bool
			if word, list, closed = strings.Cut(list[1:], quote); !closed {
				return nil, fmt.Errorf("a %s is not closed", quote)
			}
		} else {
			end := strings.IndexAny(list+" ", spaces)
			word, list = list[:end], list[end:]
		}
		words = append(words, word)
	}
}

// joinQuoted is the inverse of splitQuoted.
func joinQuoted(words []string) (string, error) {
	quoted := make([]string, len(words))
	for i, word := range words {
		switch {
		case word != "" && !strings.ContainsAny(word, spaces+`'"`):
			quoted[i] = word
		case !strings.Contains(word, "'"):
			quoted[i] = "'" + word + "'"
		case !strings.Contains(word, `"`):
			quoted[i] = `"` + word + `"`
		default:
			return "", fmt.Errorf("the go command cannot take %q, which has both kinds of quotes; rename it", word)
		}
	}
	return strings.Join(quoted, " "), nil
}
