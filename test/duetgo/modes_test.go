//go:build linux

package duetgo

import (
	"debug/elf"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
)

func modeProject(t *testing.T) *project {
	if !*allModes {
		t.Skip("compiles the standard library or Duet again; pass -all-modes")
	}
	return probeProject(t)
}

func (p *project) hasSymbol(prefix string) bool {
	symbols, err := openELF(p.t, p.path("probe")).Symbols()
	require.NoError(p.t, err)
	return slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return strings.HasPrefix(s.Name, prefix) })
}

func (p *project) sharedLibraries() []string {
	libraries, err := openELF(p.t, p.path("probe")).ImportedLibraries()
	require.NoError(p.t, err)
	return libraries
}

func TestModeWithoutCgo(t *testing.T) {
	p := modeProject(t)
	p.buildAndProbe("-tags=netgo")
	assert.Empty(t, p.sharedLibraries(), "Duet must not bring in the C library")
	p.setenv("CGO_ENABLED=0")
	p.buildAndProbe()
	assert.Empty(t, p.sharedLibraries())
}

func TestModeDPDK(t *testing.T) {
	p := modeProject(t)
	if exec.Command("pkg-config", "--exists", "libdpdk").Run() != nil {
		testenv.Missing(t, "needs DPDK")
	}
	p.buildAndProbe("-tags", "dpdk")
	assert.Contains(t, strings.Join(p.sharedLibraries(), " "), "librte_eal")
}

func TestModeRace(t *testing.T) {
	p := modeProject(t)
	p.buildAndProbe("-race")
	assert.True(t, p.hasSymbol("__tsan"))
	p.assertOnDuet(p.duetGo("test", "-race", "./aaa"))
}

// Without optimisation, the hooks' frames are largest, and must still fit the linker's limit for nosplit functions.
func TestModeForDebuggers(t *testing.T) {
	modeProject(t).buildAndProbe("-gcflags=all=-N -l")
}

func TestModeCrossCompiled(t *testing.T) {
	p := modeProject(t)
	arch, machine := "arm64", elf.EM_AARCH64
	if runtime.GOARCH == arch {
		arch, machine = "amd64", elf.EM_X86_64
	}
	p.setenv("GOARCH=" + arch)
	p.run(p.duetGo("build", "-o", "probe"))
	assert.Equal(t, machine, openELF(t, p.path("probe")).Machine)
	assert.True(t, p.hasSymbol(duetModule+"/unmodified/preload.init"))
}

// A profile changes what the standard library exports, so Duet's usual archives would not fit.
func TestModeProfileGuided(t *testing.T) {
	p := modeProject(t)
	p.write("default.pgo", readFile(t, filepath.Join(moduleRoot, "packaging/pgo/duet.pgo")))
	p.buildAndProbe()
	assert.Contains(t, p.run(p.command("go", "version", "-m", "probe")), "-pgo=")
	p.buildAndProbe("-pgo", "default.pgo")
}

func TestModeCoveredStandardLibrary(t *testing.T) {
	p := modeProject(t)
	assert.Regexp(t, `coverage: [1-9].* in net`, p.assertOnDuet(p.duetGo("test", "-coverpkg=net,internal/poll", "./aaa")))
}

// These toolchains lie in the module cache. They also cover builds without -trimpath, and -buildmode=pie.
func TestModeOtherToolchains(t *testing.T) {
	for version, buildmode := range map[string]string{"go1.26.0": "pie", "go1.27.3": "default"} {
		t.Run(version, func(t *testing.T) {
			p := modeProject(t)
			download := exec.Command("go", "version")
			download.Env = append(download.Environ(), "GOTOOLCHAIN="+version)
			p.run(download)

			p.setenv("GOTOOLCHAIN="+version, "GOFLAGS=-buildvcs=false -buildmode="+buildmode)
			p.buildAndProbe()
			assert.Contains(t, p.run(p.command("go", "version", "probe")), version)
			p.assertTrueStackTraces()
		})
	}
}
