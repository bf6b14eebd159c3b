package docs

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// sources returns the Go files of each package, for all systems and build tags, without the tests.
func sources(t *testing.T) map[string][]string {
	files := map[string][]string{}
	require.NoError(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == "testdata" || entry.Name() == ".git" && entry.IsDir():
			return fs.SkipDir
		case strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go"):
			files[path.Dir(name)] = append(files[path.Dir(name)], name)
		}
		return nil
	}))
	return files
}

func parse(t *testing.T, name string) *ast.File {
	file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, name), nil, parser.ParseComments|parser.SkipObjectResolution)
	require.NoError(t, err)
	return file
}

// importOf returns an import's path, which for a package of this module is its folder.
func importOf(spec *ast.ImportSpec) (name string, ours bool) {
	return strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
}

// importGraph returns the packages of this module that each one imports.
func importGraph(t *testing.T) map[string][]string {
	graph := map[string][]string{}
	for name, files := range sources(t) {
		graph[name] = nil
		for _, file := range files {
			for _, spec := range parse(t, file).Imports {
				if imported, ours := importOf(spec); ours {
					graph[name] = append(graph[name], imported)
				}
			}
		}
	}
	return graph
}

// within reports whether a package is the folder or lies beneath it.
func within(name, folder string) bool { return strings.HasPrefix(name+"/", folder+"/") }
