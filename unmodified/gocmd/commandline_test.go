package gocmd

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parse(t *testing.T, args string) commandLine {
	line, err := parseCommandLine(strings.Fields(args))
	require.NoError(t, err)
	return line
}

func TestOnlyTheGoCommandsOwnToolexecIsReplaced(t *testing.T) {
	for given, want := range map[string]string{
		"build":                             "build OURS",
		"build -C dir -o x .":               "build -C dir OURS -o x .",
		"build -toolexec mine -race .":      "build OURS -race .",
		"build -o -toolexec .":              "build OURS -o -toolexec .",
		"run . -toolexec mine":              "run OURS . -toolexec mine",
		"test ./... --toolexec=mine -v":     "test OURS ./... -v",
		"test . -test.run -toolexec":        "test OURS . -test.run -toolexec",
		"test . -args -toolexec=theProgram": "test OURS . -args -toolexec=theProgram",
	} {
		assert.Equal(t, want, strings.Join(parse(t, given).with("OURS"), " "))
	}
}

func TestTargetsWithVersionsAreRecognised(t *testing.T) {
	for given, want := range map[string]bool{
		"install -tags a example.com/p@v1.0.0": true,
		"run example.com/p@latest":             true,
		"run . user@example.com":               false,
		"run ./a@b":                            false,
		"build -o a@b .":                       false,
	} {
		assert.Equal(t, want, parse(t, given).namesVersion(), given)
	}
}

func TestDuetIsBuiltWithTheFlagsThatShapeCode(t *testing.T) {
	flags, err := parseGOFLAGS(`-mod=vendor -trimpath -tags=old '-toolexec=./wrap "two words"'`)
	require.NoError(t, err)
	line := parse(t, "test -C /src -race -ldflags -s . -tags a,dpdk -pgo cpu.pgo -cover -gcflags all=-N")
	s, err := settingsFor(append(flags, line.flags...), line.dir)
	require.NoError(t, err)
	assert.Equal(t, settings{
		BuildFlags:   []string{"-trimpath=true", "-race=true", "-gcflags=all=-N", "-pgo=/src/cpu.pgo"},
		Tags:         []string{"a", "dpdk"},
		UserToolexec: []string{"/src/wrap", "two words"},
	}, s)
}

func TestBadCommandLinesAreRefused(t *testing.T) {
	for given, message := range map[string]string{
		"":                        "duet go takes one of build, install, run, test",
		"vet":                     "use plain go for other commands",
		"build -o":                "the flag -o needs a value",
		"build -buildmode plugin": "cannot build with -buildmode=plugin",
		"build -linkshared":       "cannot build with -linkshared",
		"build -compiler=gccgo":   "cannot build with -compiler=gccgo",
		"build -toolexec='a":      "-toolexec: a ' is not closed",
	} {
		line, err := parseCommandLine(strings.Fields(given))
		if err == nil {
			_, err = settingsFor(line.flags, "")
		}
		assert.ErrorContains(t, err, message)
	}
}

func FuzzCommandLine(f *testing.F) {
	f.Add(`test -C dir . -tags "a b" '-toolexec=x y' -args -v`)
	f.Fuzz(func(t *testing.T, text string) {
		words, err := splitQuoted(text)
		if err != nil {
			return
		}
		if joined, err := joinQuoted(words); err == nil {
			again, err := splitQuoted(joined)
			require.NoError(t, err)
			assert.Equal(t, words, again)
		}
		if line, err := parseCommandLine(words); err == nil {
			assert.Contains(t, line.with("-ours"), "-ours")
			_, _ = settingsFor(line.flags, line.dir)
		}
	})
}
