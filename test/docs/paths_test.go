package docs

import (
	"go/ast"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The page follows a request and a write through the code, which helps only while the code is where it says.
func TestArchitectureNamesFunctionsThatExist(t *testing.T) {
	steps := regexp.MustCompile("(?m)^\\| \\d+ \\| `(.+?)` \\| `(.+?)` \\|").FindAllStringSubmatch(prose(t, "docs/architecture.md"), -1)
	require.NotEmpty(t, steps)
	for _, step := range steps {
		file, name := step[1], step[2]
		assert.True(t, slices.ContainsFunc(parse(t, file).Decls, func(declaration ast.Decl) bool {
			function, ok := declaration.(*ast.FuncDecl)
			return ok && function.Name.Name == name
		}), "%s has no function %s", file, name)
	}
}
