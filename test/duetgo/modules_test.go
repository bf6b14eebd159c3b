//go:build linux

package duetgo

import (
	"archive/zip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func absoluteRoot(t *testing.T) string {
	root, err := filepath.Abs(moduleRoot)
	require.NoError(t, err)
	return root
}

// useOldSys gives the probe a version of golang.org/x/sys that Duet could not be compiled with.
func (p *project) useOldSys() {
	p.write("sys/go.mod", "module golang.org/x/sys\n")
	p.write("sys/unix/unix.go", "package unix\n\n//go:noinline\nfunc Getpid() string { return \"the old sys\" }\n")
	p.write("sys.go", "package main\n\nimport \"golang.org/x/sys/unix\"\n\nfunc init() { println(unix.Getpid()) }\n")
	p.run(p.command("go", "mod", "edit", "-require=golang.org/x/sys@v0.1.0", "-replace=golang.org/x/sys=./sys"))
}

func TestTheProgramKeepsItsVersions(t *testing.T) {
	p := probeProject(t)
	p.useOldSys()
	// A module under Duet's path, such as that of the benchmarks, is not Duet.
	p.write("nested/go.mod", "module "+duetModule+"/nested\n")
	p.write("nested/nested.go", "package nested\n")
	p.write("nested.go", "package main\n\nimport _ \""+duetModule+"/nested\"\n")
	p.run(p.command("go", "mod", "edit", "-require="+duetModule+"/nested@v0.0.0", "-replace="+duetModule+"/nested=./nested"))
	assert.Contains(t, p.buildAndProbe(), "the old sys")
	assert.Contains(t, p.run(p.command("go", "version", "-m", "probe")), "golang.org/x/sys\tv0.1.0")
}

func TestVendoring(t *testing.T) {
	p := probeProject(t)
	p.useOldSys()
	p.run(p.command("go", "mod", "vendor"))
	require.NoError(t, os.RemoveAll(p.path("sys")))
	p.setenv("GOFLAGS=-trimpath -buildvcs=false -mod=vendor")
	assert.Contains(t, p.buildAndProbe(), "the old sys")
}

func TestWorkspaces(t *testing.T) {
	p := probeProject(t)
	p.write("aaa/go.mod", "module "+probePath+"/aaa\n")
	p.run(p.command("go", "work", "init", ".", "aaa"))
	p.setenv("GOWORK=" + p.path("go.work"))
	p.buildAndProbe()
}

// The module cache starts empty. The proxies hold the probe, and the modules that this test was built with.
func TestPackageAtVersion(t *testing.T) {
	source, p := probeProject(t), emptyProject(t)
	const version = "v1.2.3"
	prefix := "proxy/" + probePath + "/@v/"
	p.write(prefix+"list", version)
	p.write(prefix+version+".info", `{"Version": "`+version+`"}`)
	p.write(prefix+version+".mod", readFile(t, source.path("go.mod")))
	var archive strings.Builder
	w := zip.NewWriter(&archive)
	for path, text := range contents(t, source.dir) {
		f, err := w.Create(probePath + "@" + version + strings.TrimPrefix(path, source.dir))
		require.NoError(t, err)
		_, err = f.Write([]byte(text))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	p.write(prefix+version+".zip", archive.String())

	downloads := filepath.Join(strings.TrimSpace(p.run(p.command("go", "env", "GOMODCACHE"))), "cache", "download")
	p.write("go.mod", "module unrelated\n\ngo 1.99\n") // The go command ignores the current module here.
	p.setenv("GOMODCACHE="+p.path("cache"), "GOFLAGS=-trimpath -modcacherw", "GOBIN="+p.path("bin"), "GOSUMDB=off", "GOPRIVATE=", "GONOPROXY=")

	p.setenv("GOPROXY=file://" + p.path("proxy"))
	assert.Contains(t, p.fail(p.duetGo("install", probePath+"@"+version)), "The first build needs the modules in")

	p.setenv("GOPROXY=file://" + p.path("proxy") + ",file://" + downloads)
	p.run(p.duetGo("install", probePath+"@"+version))
	p.assertOnDuet(p.command("bin/probe"))
	p.assertOnDuet(p.duetGo("run", probePath+"@latest"))
	assert.NoDirExists(t, p.path("cache/cache/download/"+duetModule))
}

func TestAProgramThatImportsLibosSharesOneStack(t *testing.T) {
	p := emptyProject(t)
	p.write("go.mod", readFile(t, filepath.Join(moduleRoot, "go.mod")))
	p.write("go.sum", readFile(t, filepath.Join(moduleRoot, "go.sum")))
	p.run(p.command("go", "mod", "edit", "-module=both", "-require="+duetModule+"@v0.0.0", "-replace="+duetModule+"="+absoluteRoot(t)))
	p.write("main.go", `package main

import ("fmt"; "net"; "`+duetModule+`/libos")

func main() {
	l, err := libos.Listen("tcp", "198.18.0.2:80")
	if err != nil {
		panic(err)
	}
	client, err := net.Dial("tcp", "198.18.0.2:80")
	if err != nil {
		panic(err)
	}
	server, err := l.Accept()
	fmt.Printf("%T %v %v\n", client, server.RemoteAddr().String() == client.LocalAddr().String(), err)
}
`)
	p.run(p.command("go", "mod", "vendor"))
	p.run(p.duetGo("build", "-o", "both"))
	assert.Contains(t, p.runOnTAP("both"), "*net.TCPConn true <nil>")
}

func TestAVersionOfLibosThatDoesNotFitIsRefusedByName(t *testing.T) {
	p := probeProject(t)
	p.write("old/go.mod", "module "+duetModule+"\n")
	p.write("old/libos/libos.go", "package libos\n")
	p.write("libos.go", "package main\n\nimport _ \""+duetModule+"/libos\"\n")
	p.run(p.command("go", "mod", "edit", "-require="+duetModule+"@v0.0.7", "-replace="+duetModule+"=./old"))
	assert.Contains(t, p.fail(p.duetGo("build")), "the program imports "+duetModule+" v0.0.7 => ./old, which does not fit this duet")
}
