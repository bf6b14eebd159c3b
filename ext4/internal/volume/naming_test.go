package volume

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A function that releases the volume's lock must either have taken it, or say so in its name.
func TestNamesSayWhichFunctionsReleaseTheLock(t *testing.T) {
	ours, _ := filepath.Glob("*.go")
	committers, _ := filepath.Glob("../commit/*.go")
	marked := 0
	for _, path := range append(ours, committers...) {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		require.NoError(t, err)
		for _, declaration := range file.Decls {
			function, ok := declaration.(*ast.FuncDecl)
			if !ok || function.Name.Name == "unlockAfterCall" {
				continue
			}
			named := strings.HasSuffix(function.Name.Name, "Unlocking")
			require.Equal(t, named, releasesCallersLock(function), "%s in %s", function.Name, path)
			if named {
				marked++
			}
		}
	}
	require.Positive(t, marked)
}

func releasesCallersLock(function *ast.FuncDecl) (releases bool) {
	holds := false
	ast.Inspect(function.Body, func(node ast.Node) bool {
		call, ok := node.(*ast.CallExpr)
		if !ok {
			return true
		}
		switch name := types.ExprString(call.Fun); {
		case strings.HasSuffix(name, ".mu.Lock"), name == "v.lockForCall", name == "v.updateNames":
			holds = true
		case strings.HasSuffix(name, "Unlocking"), strings.HasSuffix(name, ".mu.Unlock"),
			strings.HasSuffix(name, ".Wait") && name != "reads.Wait":
			releases = releases || !holds
		}
		return true
	})
	return releases
}
