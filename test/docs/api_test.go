package docs

import (
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// An internal type in a public declaration would make a promise of its methods, unseen in go doc.
func TestPublicDeclarationsNameNoInternalType(t *testing.T) {
	var found []string
	require.NoError(t, fs.WalkDir(tree, ".", func(folder string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		if name := entry.Name(); name == "internal" || name == "testdata" || name == ".git" {
			return fs.SkipDir
		}
		if p, _ := build.ImportDir(filepath.Join(root, folder), 0); !p.IsCommand() {
			for _, file := range p.GoFiles {
				found = append(found, internalTypesIn(t, filepath.Join(p.Dir, file))...)
			}
		}
		return nil
	}))
	assert.Equal(t, []string{"block.Status"}, found, "a test of package nvme fixes the methods of that one")
}

func internalTypesIn(t *testing.T, name string) (found []string) {
	file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
	require.NoError(t, err)
	internal := map[string]bool{}
	for _, spec := range file.Imports {
		imported := strings.Trim(spec.Path.Value, `"`)
		internal[path.Base(imported)] = strings.Contains(imported, "/internal/")
	}
	ast.FileExports(file)
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			node.Body = nil
			return node.Recv == nil || isExportedType(node.Recv.List[0].Type)
		case *ast.ValueSpec:
			node.Values = nil
		case *ast.SelectorExpr:
			if from, ok := node.X.(*ast.Ident); ok && internal[from.Name] {
				found = append(found, from.Name+"."+node.Sel.Name)
			}
		}
		return true
	})
	return found
}

func isExportedType(receiver ast.Expr) bool {
	for node := range ast.Preorder(receiver) {
		if name, ok := node.(*ast.Ident); ok {
			return name.IsExported()
		}
	}
	return false
}
