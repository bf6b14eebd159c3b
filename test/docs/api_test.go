package docs

import (
	"go/ast"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// stablePackages returns the packages that the manual promises to keep compatible.
func stablePackages(t *testing.T) (names []string) {
	_, section, _ := strings.Cut(prose(t, "docs/installing.md"), "## What stays compatible")
	for _, cell := range firstCell.FindAllString(section, -1) {
		for _, name := range codeSpan.FindAllString(cell, -1) {
			names = append(names, strings.Trim(name, "`"))
		}
	}
	require.Contains(t, names, "libos")
	return names
}

var firstCell = regexp.MustCompile(`(?m)^\|[^|]*`)

// Users must be able to copy an example into a module of their own.
func TestExamplesNeedOnlyThePublicAPI(t *testing.T) {
	stable := stablePackages(t)
	for name, imports := range importGraph(t) {
		for _, imported := range imports {
			if within(name, "examples") && !within(imported, "examples") {
				assert.Contains(t, stable, imported, "an import of %s", name)
			}
		}
	}
}

func TestEveryPackageSaysWhatItIsAndWhetherItIsStable(t *testing.T) {
	const warning = "This package is part of Duet's implementation. Its API may change in any release."
	stable := stablePackages(t)
	for name, files := range sources(t) {
		var comment string
		importable := !strings.Contains("/"+name, "/internal/") && !within(name, "test")
		for _, file := range files {
			syntax := parse(t, file)
			comment += strings.Join(strings.Fields(syntax.Doc.Text()), " ")
			importable = importable && syntax.Name.Name != "main"
		}
		assert.NotEmpty(t, comment, "%s has no package comment", name)
		if importable {
			assert.Equal(t, !slices.Contains(stable, name), strings.Contains(comment, warning), "whether %s says: %s", name, warning)
		}
	}
}

// A type of the implementation in a public declaration would make a promise of its methods.
func TestPublicDeclarationsNameNoInternalType(t *testing.T) {
	var found []string
	for _, name := range stablePackages(t) {
		for _, file := range sources(t)[name] {
			found = append(found, internalTypesIn(t, file)...)
		}
	}
	assert.Equal(t, []string{"block.Status"}, found, "a test of package nvme fixes the methods of that one")
}

func internalTypesIn(t *testing.T, name string) (found []string) {
	file, stable := parse(t, name), stablePackages(t)
	internal := map[string]bool{}
	for _, spec := range file.Imports {
		imported, ours := importOf(spec)
		internal[path.Base(imported)] = ours && !slices.Contains(stable, imported)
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
