package stdedit

import (
	"go/ast"
	"go/parser"
	"go/token"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	path     = "/goroot/src/door/door.go"
	original = `package door

type hinge[T any] struct{}

func (h *hinge[T]) open(
	angle int, // in degrees
	slowly bool,
) error {
	creak(angle)
	return os.Swing(creak(0))
}

func open() {}

func external(fd int)
`
	openSignature = "func (h *hinge[T]) open(angle int, slowly bool) error"
)

func apply(edits ...Edit) (string, error) {
	edited, err := Package{Path: "door", Edits: edits}.Apply(map[string][]byte{path: []byte(original)})
	return string(edited[path]), err
}

func TestEditsChangeOnlyWhatTheyName(t *testing.T) {
	got, err := apply(Edit{
		Func: "hinge.open", Signature: openSignature, Rename: "plainOpen",
		Prologue: "if locked { // Ask first.\n\treturn fail(`a\nb`)\n}\n",
		Calls:    map[string]string{"creak": "squeak", "os.Swing": "swing"},
	})
	require.NoError(t, err)
	want := strings.NewReplacer(
		") open(", ") plainOpen(", ") error {", `) error {if locked { return fail ( "a\nb" ) ; };`,
		"creak", "squeak", "os.Swing", "swing",
	).Replace(original)
	assert.Equal(t, "//line "+path+":1:1\n"+want, got)
}

func TestOriginalLinesKeepTheirPositions(t *testing.T) {
	got, err := apply(Edit{Func: "hinge.open", Signature: openSignature, Prologue: "a()\nb()\n"})
	require.NoError(t, err)
	files := token.NewFileSet()
	syntax, err := parser.ParseFile(files, "/elsewhere/copy.go", got, 0)
	require.NoError(t, err)
	lines := map[string]int{}
	for node := range ast.Preorder(syntax) {
		if name, ok := node.(*ast.Ident); ok {
			position := files.Position(name.Pos())
			assert.Equal(t, path, position.Filename)
			lines[name.Name] = position.Line
		}
	}
	assert.Subset(t, lines, map[string]int{"a": 8, "b": 8, "Swing": 10, "external": 15})
}

func TestFilesWithoutEditsAreLeftAlone(t *testing.T) {
	p := Package{Edits: []Edit{{Func: "external", Signature: "func external(fd int)", Rename: "other"}}}
	edited, err := p.Apply(map[string][]byte{path: []byte(original), "/other.go": []byte("package door")})
	require.NoError(t, err)
	assert.Len(t, edited, 1)
	assert.Contains(t, string(edited[path]), "func other(fd int)")
}

func TestUnexpectedSourceIsAnError(t *testing.T) {
	rename := Edit{Func: "open", Signature: "func open()", Rename: "x"}
	for message, edits := range map[string][]Edit{
		"package door has no function shut":                             {{Func: "shut"}},
		"package door has no function latch.open":                       {{Func: "latch.open"}},
		`is declared as "func external(fd int)", not as "func external`: {{Func: "external", Signature: "func external(n int)"}},
		"door.external in " + path + " has no body":                     {{Func: "external", Signature: "func external(fd int)", Prologue: "x()"}},
		"does not call Swing":                                           {{Func: "hinge.open", Signature: openSignature, Calls: map[string]string{"Swing": "x"}}},
		"two edits change the same part":                                {rename, rename},
	} {
		_, err := apply(edits...)
		assert.ErrorContains(t, err, message)
	}
}

func TestChangesAreChosenByRelease(t *testing.T) {
	p := Package{
		Edits: []Edit{{Func: "old", Releases: []string{"go1.26"}}, {Func: "always"}},
		Files: []File{{Name: "old", Releases: []string{"go1.26"}}, {Name: "new", Releases: []string{"go1.27"}}},
	}
	assert.Equal(t, Package{Edits: p.Edits[1:], Files: p.Files[1:]}, p.For("go1.27"))
	assert.Equal(t, Package{Edits: p.Edits, Files: p.Files[:1]}, p.For("go1.26"))
}

func FuzzApply(f *testing.F) {
	f.Add(original)
	f.Add("package p; func open() { open() }")
	f.Fuzz(func(t *testing.T, source string) {
		p := Package{Edits: []Edit{{Func: "open", Signature: "func open()", Prologue: "a()\nb()", Rename: "shut"}}}
		if edited, err := p.Apply(map[string][]byte{path: []byte(source)}); err == nil {
			assert.Equal(t, strings.Count(source, "\n")+1, strings.Count(string(edited[path]), "\n"))
		}
	})
}
