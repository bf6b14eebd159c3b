//go:build linux

package duetgo

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testdisk"
)

// standardPackages holds, for each package whose tests must pass on Duet, about three quarters of the
// connections that they make. Fewer would mean that sockets had gone to the kernel unnoticed.
var standardPackages = map[string]int{"net": 7500, "net/http": 1500, "net/http/httputil": 90, "crypto/tls": 1500, "net/rpc": 7}

// exceptionRow matches a row of the table of exceptions in the manual.
var exceptionRow = regexp.MustCompile("(?m)^\\| `([a-z/]+)` \\| (`Test[^|]*)\\|")

func documentedExceptions(t *testing.T, page string, packages []string) map[string][]string {
	exceptions := map[string][]string{}
	for _, row := range exceptionRow.FindAllStringSubmatch(readFile(t, filepath.Join(moduleRoot, page)), -1) {
		require.Contains(t, packages, row[1])
		exceptions[row[1]] = append(exceptions[row[1]], strings.Fields(strings.NewReplacer("`", "", ",", "").Replace(row[2]))...)
	}
	return exceptions
}

func TestGosOwnTestsPassOnDuet(t *testing.T) {
	if !*stdlib {
		t.Skip("takes minutes; pass -stdlib")
	}
	const page = "docs/unmodified.md"
	packages := slices.Sorted(maps.Keys(standardPackages))
	exceptions := documentedExceptions(t, page, packages)
	assert.LessOrEqual(t, len(exceptions["net/http"]), 1)
	for _, path := range packages {
		t.Run(strings.ReplaceAll(path, "/", "-"), func(t *testing.T) {
			p := emptyProject(t)
			run := p.checkStandardTests(path, page, exceptions[path], p.testsThatCannotRunHere(path))
			assert.GreaterOrEqual(t, run.counters.Accepts, standardPackages[path])
		})
	}
}

func TestGosOwnTestsPassOnAVolume(t *testing.T) {
	if !*stdlib {
		t.Skip("takes minutes; pass -stdlib")
	}
	const page = "docs/unmodified-files.md"
	packages := []string{"io/fs", "os"}
	exceptions := documentedExceptions(t, page, packages)
	for _, path := range packages {
		t.Run(strings.ReplaceAll(path, "/", "-"), func(t *testing.T) {
			r := newMountRig(t, "")
			// The kernel has no such folder, so no test can get a temporary file but from the volume.
			r.checkStandardTests(path, page, exceptions[path], nil, "-exec=env DUET_TEST_LOOPBACK= DUET_MOUNT="+r.data+"=file:"+r.image+" TMPDIR="+r.data)
			assert.NoDirExists(t, r.data)
			testdisk.Check(t, r.image)
		})
	}
}

// checkStandardTests requires that of a package's tests just the exceptions fail.
func (p *project) checkStandardTests(path, page string, exceptions, unfit []string, flags ...string) standardRun {
	t := p.t
	run := p.runStandardTests(path, append(flags, "-timeout=15m", "-skip="+anyOf(slices.Concat(unfit, exceptions)))...)
	t.Logf("%d passed, %d skipped themselves, %d cannot run here, %d are exceptions; sockets: %+v",
		len(run.tests["pass"]), len(run.tests["skip"]), len(unfit), len(exceptions), run.counters)
	for _, name := range run.tests["fail"] {
		t.Errorf("%s fails, and %s does not list it:\n%s", name, page, run.output[name])
	}
	assert.NoError(t, run.err, "%s\nunfinished: %s", run.output[""], run.unfinished())

	// Each runs alone, because it may hang or end the process.
	for _, name := range exceptions {
		passed := p.runStandardTests(path, append(flags, "-timeout=20s", "-run="+anyOf([]string{name}))...).tests["pass"]
		assert.False(t, slices.Contains(passed, name), "%s passes, so %s should not list it", name, page)
	}
	return run
}

// anyOf returns the pattern for -run or -skip that matches just the named tests and subtests.
func anyOf(names []string) string {
	patterns := []string{"^$"}
	for _, name := range names {
		patterns = append(patterns, "^"+strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^")+"$")
	}
	return strings.Join(patterns, "|")
}

// testsThatCannotRunHere lists those that need the Internet, or a kind of interface that the kernel
// lacks. Only -short makes them skip themselves, and it would skip many others.
func (p *project) testsThatCannotRunHere(path string) (names []string) {
	needs := []string{"MustHaveExternalNetwork", "mustHaveExternalNetwork", "FetchModule"}
	if _, err := runIsolated(p.t, p.command("ip", "link", "add", "probe", "type", "dummy")); err != nil {
		needs = append(needs, "setBroadcast", "setLinkLocal")
	}
	files, err := filepath.Glob(filepath.Join(strings.TrimSpace(p.run(p.command("go", "list", "-f={{.Dir}}", path))), "*_test.go"))
	require.NoError(p.t, err)
	for _, file := range files {
		syntax, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution)
		require.NoError(p.t, err)
		for _, decl := range syntax.Decls {
			fn, isFunc := decl.(*ast.FuncDecl)
			if !isFunc || !strings.HasPrefix(fn.Name.Name, "Test") {
				continue
			}
			for node := range ast.Preorder(fn) {
				if name, ok := node.(*ast.Ident); ok && slices.Contains(needs, name.Name) {
					names = append(names, fn.Name.Name)
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// A standardRun is the result of one run of a package's tests.
type standardRun struct {
	// tests lists names by the last action that `go test -json` reported for them.
	tests map[string][]string
	// output is by test. What belongs to no test has an empty name.
	output   map[string]string
	counters counters
	err      error
}

func (r standardRun) unfinished() (report string) {
	for _, name := range slices.Concat(r.tests["run"], r.tests["cont"]) {
		report += r.output[name]
	}
	return report
}

func (p *project) runStandardTests(path string, flags ...string) standardRun {
	cmd := p.duetGo(slices.Concat([]string{"test", "-json", "-count=1", "-vet=off"}, flags, []string{path})...)
	sum := countOnLoopback(p.t, cmd)
	out, err := runIsolated(p.t, cmd)
	run := standardRun{tests: map[string][]string{}, output: map[string]string{}, counters: sum(), err: err}
	lastAction := map[string]string{}
	for line := range strings.Lines(out) {
		var event struct{ Action, Test, Output string }
		if json.Unmarshal([]byte(line), &event) != nil {
			event.Output = line
		}
		run.output[event.Test] += event.Output
		if event.Test != "" && event.Action != "output" {
			lastAction[event.Test] = event.Action
		}
	}
	for _, name := range slices.Sorted(maps.Keys(lastAction)) {
		run.tests[lastAction[name]] = append(run.tests[lastAction[name]], name)
	}
	return run
}
