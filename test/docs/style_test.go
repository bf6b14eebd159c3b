package docs

import (
	"go/ast"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// A reader takes the header of an if or a switch for a test, and misses a change of state in it.
func TestNoHeaderAssignsToAField(t *testing.T) {
	for _, files := range sources(t) {
		for _, name := range files {
			for node := range ast.Preorder(parse(t, name)) {
				var header ast.Stmt
				switch node := node.(type) {
				case *ast.IfStmt:
					header = node.Init
				case *ast.SwitchStmt:
					header = node.Init
				}
				if slices.ContainsFunc(assigned(header), isNoVariable) {
					assert.Fail(t, "put the assignment on a line of its own", "%s, at byte %d", name, header.Pos())
				}
			}
		}
	}
}

func assigned(statement ast.Stmt) []ast.Expr {
	switch statement := statement.(type) {
	case *ast.AssignStmt:
		return statement.Lhs
	case *ast.IncDecStmt:
		return []ast.Expr{statement.X}
	}
	return nil
}

func isNoVariable(target ast.Expr) bool {
	_, variable := target.(*ast.Ident)
	return !variable
}
