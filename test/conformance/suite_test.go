package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readFile(t testing.TB, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func loadScripts(t testing.TB) []*script {
	paths, err := filepath.Glob("testdata/*.script")
	require.NoError(t, err)
	var p parser
	for _, path := range slices.Insert(paths, 0, "testdata/definitions") {
		require.NoError(t, p.parseFile(filepath.Base(path), readFile(t, path)))
	}
	return p.scripts
}

func TestCasesAreManyDistinctAndCited(t *testing.T) {
	scripts, manual := loadScripts(t), readFile(t, "../../docs/conformance.md")
	assert.GreaterOrEqual(t, len(scripts), 150)
	seen := map[string]string{}
	for _, s := range scripts {
		assert.NotEmpty(t, s.section, "%q cites no section", s.name)
		assert.True(t, regexp.MustCompile(`(?m)^\| ([0-9]+, )*`+s.rfc+`\b`).MatchString(manual), "the table lacks RFC %s", s.rfc)
		content := fmt.Sprint(s.families, s.settings)
		for _, step := range s.steps {
			content += "\n" + step.text
		}
		for _, key := range []string{s.name, content} {
			assert.Empty(t, seen[key], "%q repeats another case", s.name)
			seen[key] = s.name
		}
	}
	t.Logf("%d cases", len(scripts))
}

func TestManualExplainsExactlyTheDifferences(t *testing.T) {
	var used, explained []string
	for _, s := range loadScripts(t) {
		used = append(used, s.differences...)
	}
	row := regexp.MustCompile("(?m)^\\| `([a-z0-9-]+)` \\|[^|]+\\|[^|]+\\|[^|]+\\|$")
	for _, match := range row.FindAllStringSubmatch(readFile(t, "../../docs/conformance.md"), -1) {
		explained = append(explained, match[1])
	}
	slices.Sort(used)
	assert.ElementsMatch(t, slices.Compact(used), explained)
}

// A named difference must be real: Duet may not pass with Linux's expectations.
func TestDifferencesAreReal(t *testing.T) {
	for _, s := range loadScripts(t) {
		if len(s.differences) > 0 {
			differs := func(f family) bool { return play(s, f, "linux", newDuet(s, f)) != nil }
			assert.True(t, slices.ContainsFunc(s.families, differs), "Duet does as Linux in %q", s.name)
		}
	}
}

func TestRunnerNoticesDepartures(t *testing.T) {
	for text, complaint := range map[string]string{
		"in S 0":                                "more than the script expects",
		"in R 0\nout R 0":                       "sent nothing",
		"in R 0\nsoon out R 0":                  "nothing came",
		"in S 0\nout RA 0 ack=2":                "wrong ack",
		"in S 0\nout R 0":                       "wrong flags",
		"in S 0\nout RA 0 mss=*":                "wrong mss",
		"in ping\nout udp":                      "wrong kind",
		"listen\naccept":                        "the result is EAGAIN",
		"dial\nout S 0\nafter 2s out S 0":       "it came after",
		"dial\nout S 0\nafter 500ms out S 0":    "it came after",
		"dial\nout S 0\nwait 2s":                "more than the script expects",
		"dial\nout S 0 sport=$p\nerror -> !ok":  "the result is ok",
		"dial\nout S 0 mss=$m scale=$m":         "wrong scale",
		"dial\nout S 0 mss=1..100|2000..":       "wrong mss",
		"watch who-has\nbind\nsend 1 peer":      "more than the script expects",
		"in ping\nout pong dst=198.19.0.0/16|-": "wrong dst",
	} {
		var p parser
		require.NoError(t, p.parseFile("test", "case wrong\n"+text))
		assert.ErrorContains(t, play(p.scripts[0], ipv4, "duet", newDuet(p.scripts[0], ipv4)), complaint, text)
	}
}

func TestParserRefusesMistakes(t *testing.T) {
	for line, complaint := range map[string]string{
		"in A 1 akc=1":         "unknown or empty field",
		"in A 5:1":             "no range of bytes",
		"in A 1:11 each=3":     "must divide",
		"in A 1 times=1000000": "1 to 1000 packets",
		"in pnig":              "unknown kind",
		"duet: close":          "differs NAME",
		"soon close":           "take an out",
		"use nothing":          "define it first",
		"write":                "takes 1 arguments",
		"rfc 9293":             "NUMBER SECTION",
		"set fire":             "unknown setting",
	} {
		err := new(parser).parseFile("test", "case wrong\n"+line)
		assert.ErrorContains(t, err, "test:2: ", line)
		assert.ErrorContains(t, err, complaint, line)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(readFile(f, "testdata/definitions") + "case a\nrfc 1122 3.2\non ipv4\nset wrap\nuse accepted ts=1\nread -> EOF\n")
	f.Add("case b\ndiffers c\nduet: after 1s out A 1:21 each=10\nlinux: soon out ping times=2\nwait 1ms\n")
	f.Fuzz(func(t *testing.T, text string) {
		var p parser
		if err := p.parseFile("fuzz", text); err != nil {
			require.Regexp(t, `^fuzz:[0-9]+: `, err.Error())
			return
		}
		for _, s := range p.scripts {
			require.LessOrEqual(t, len(s.steps), maxSteps)
			for _, step := range s.steps {
				require.Equal(t, slices.Contains([]string{"in", "out", "watch"}, step.verb), step.packet != nil)
				require.True(t, step.only == "" || len(s.differences) > 0)
			}
		}
	})
}
