package docs

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// layers returns the rows of the table in docs/architecture.md, from the top. Each has one or more folders.
func layers(t *testing.T) (rows [][]string) {
	_, section, _ := strings.Cut(prose(t, "docs/architecture.md"), "| folder | its job |\n|---|---|\n")
	table, _, _ := strings.Cut(section, "\n\n")
	for _, cell := range firstCell.FindAllString(table, -1) {
		rows = append(rows, strings.Fields(strings.NewReplacer("|", "", "`", "", "/", "", ",", "").Replace(cell)))
	}
	require.NotEmpty(t, rows)
	return rows
}

// dependencies returns every package that name needs, each with the chain of imports that leads to it.
func dependencies(graph map[string][]string, name string) map[string]string {
	chains := map[string]string{name: name}
	for queue := []string{name}; len(queue) > 0; queue = queue[1:] {
		for _, imported := range graph[queue[0]] {
			if chains[imported] == "" {
				chains[imported] = chains[queue[0]] + " -> " + imported
				queue = append(queue, imported)
			}
		}
	}
	delete(chains, name)
	return chains
}

// The packages of internal/ have no row of their own, so the test follows imports through them.
func TestImportsPointDown(t *testing.T) {
	rows, graph := layers(t), importGraph(t)
	rowOf := func(name string) int {
		top, _, _ := strings.Cut(name, "/")
		return slices.IndexFunc(rows, func(row []string) bool { return slices.Contains(row, top) })
	}
	for name := range graph {
		if within(name, "internal") || within(name, "test") || within(name, "packaging") {
			continue
		}
		assert.NotEqual(t, -1, rowOf(name), "the table of folders has no row for %s", name)
		for needed, chain := range dependencies(graph, name) {
			if !within(needed, "internal") {
				assert.GreaterOrEqual(t, rowOf(needed), rowOf(name), chain)
			}
		}
	}
}

func TestPackagesStayIndependent(t *testing.T) {
	graph := importGraph(t)
	drivers := []string{"nic/xdp", "nic/tap", "nic/dpdk"}
	for name, unwanted := range map[string][]string{
		"vif":        append([]string{"tcpip"}, drivers...), // The rings' protocol carries frames, whoever makes them.
		"tcpip":      drivers,
		"libos":      {"vif/netd", "ext4", "nvme"},
		"fetchcache": {"internal"},
	} {
		require.Contains(t, graph, name)
		for needed, chain := range dependencies(graph, name) {
			assert.False(t, slices.ContainsFunc(unwanted, func(folder string) bool { return within(needed, folder) }), chain)
		}
	}
}
