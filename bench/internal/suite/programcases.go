//go:build linux

package suite

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
	"github.com/duet/duet/internal/testkit/testnet"
)

// The folders of what `make unmodified-programs` builds. None of it uses Duet's profile.
const (
	duetBuild  = "programs/duet/"
	plainBuild = "programs/plain/"
	libosBuild = "programs/libos/"
)

// caddyfile takes the port and a directive. It asks for no certificate, and touches no trust store.
const caddyfile = `{
	admin off
	auto_https off
	skip_install_trust
	persist_config off
}

:%d {
	%s
}
`

// backendAddr is where a server finds what the case runs on the client's side.
var backendAddr = testnet.ClientAddr.Addr().String() + ":8080"

// briefRounds resolves about one percent, in work that needs no time to get going.
var briefRounds = pace{rounds: 100, turn: 60 * time.Millisecond}

// programCases set programs that `duet go build` has built against the same from `go build`.
func (w *Workspace) programCases() []Case {
	return slices.Concat(w.netHTTPCases(), w.caddyCases(), w.libraryCases(), []Case{w.natsCase(), w.etcdCase()}, w.hookCases())
}

// timesPlain is a bound on the rate of a direct link.
func timesPlain(name, title string, times float64) report.Rules {
	return serverRules(name, "veth, "+title, report.Target{Metric: measure.Rate, TimesPeer: times, PerCPUIfLoadIsFull: true, Except: []string{"shared"}})
}

// unmodified is a program of either build, which keeps its files in the workspace.
func (w *Workspace) unmodified(program string, args ...string) process.Command {
	return withEnv(w.program(program, args...), "HOME="+w.scratch, "XDG_DATA_HOME="+w.scratch, "XDG_CONFIG_HOME="+w.scratch)
}

// bothBuilds enters a program on xdp:, on shared, and as go build makes it.
func (w *Workspace) bothBuilds(name string, args ...string) []Contestant {
	hooked := w.unmodified(duetBuild+name, args...)
	return []Contestant{
		{Name: "xdp", newRig: xdpRig, servers: []process.Command{hooked}},
		w.shared("shared", xdpRig, hooked),
		peer("plain", kernelRig, w.unmodified(plainBuild+name, args...)),
	}
}

// preparing has each contestant call prepare, which runs the given tools.
func preparing(contestants []Contestant, prepare func() error, tools ...string) []Contestant {
	for i := range contestants {
		contestants[i].prepare, contestants[i].tools = prepare, tools
	}
	return contestants
}

// clientLoad runs a client of test/programs, with the server's address as its first flag.
func (w *Workspace) clientLoad(name string, args ...string) load {
	return programLoad{served: true, parse: parseSample, command: func(r *rig, d time.Duration) []string {
		return w.program(plainBuild+name, append([]string{"--server", r.target(), "--duration", d.String()}, args...)...).Args
	}}
}

func (w *Workspace) netHTTPCases() []Case {
	hello := wrkLoad{page: helloPage, connections: 64}
	return []Case{
		{
			Rules: timesPlain("go-http", "net/http, 13 B, 64 connections", 1),
			load:  hello, Contestants: w.bothBuilds("web"),
		},
		{
			Rules: timesPlain("go-http-libos", "net/http built by duet go against net/http on the libos API, both on xdp:", 0.97),
			load:  hello, pace: manyRounds,
			Contestants: []Contestant{
				{Name: "xdp", newRig: xdpRig, servers: []process.Command{w.program(duetBuild + "web")}},
				peer("libos", xdpRig, w.program(libosBuild+"server")),
			},
		},
	}
}

func (w *Workspace) caddyCases() []Case {
	caddy := func(name, directive string) []Contestant {
		config := w.scratchPath(name + ".caddyfile")
		return preparing(w.bothBuilds("caddy", "run", "--adapter", "caddyfile", "--config", config), func() error {
			return os.WriteFile(config, fmt.Appendf(nil, caddyfile, port, directive), 0o644)
		})
	}
	upstream := withEnv(w.program("hello", "--listen", backendAddr, "--server", "gnet"), "DUET_LINK=kernel")
	return []Case{
		{
			Rules:       timesPlain("caddy-files", "Caddy's file server, 8 KiB, 50 connections", 1.3),
			load:        wrkLoad{page: filePage, connections: webConnections},
			Contestants: caddy("files", "root "+w.siteDir()+"\n\tfile_server"),
		},
		{
			Rules:    timesPlain("caddy-proxy", "Caddy's reverse proxy to a server beside wrk, 13 B, 50 connections", 1.3),
			load:     wrkLoad{page: helloPage, connections: webConnections},
			backends: []process.Command{upstream},
			// By default Caddy keeps only 32 idle connections to an upstream.
			Contestants: caddy("proxy", "reverse_proxy "+backendAddr+" {\n\t\ttransport http {\n\t\t\tkeepalive_idle_conns_per_host 64\n\t\t}\n\t}"),
		},
	}
}

func (w *Workspace) natsCase() Case {
	return Case{
		Rules:       timesPlain("nats", "nats-server, request and reply of 64 B, 32 pairs of connections", 1.3),
		load:        w.clientLoad("natsload", "--clients=32"),
		Contestants: w.bothBuilds("nats-server", "--port", fmt.Sprint(port)),
	}
}

func (w *Workspace) etcdCase() Case {
	url := fmt.Sprint("http://0.0.0.0:", port)
	contestants := w.bothBuilds("etcd", "--listen-client-urls", url, "--advertise-client-urls", url, "--unsafe-no-fsync", "--log-level=error")
	for _, c := range contestants {
		c.servers[0] = withEnv(c.servers[0], "ETCD_DATA_DIR="+w.scratchPath("etcd-"+c.Name))
	}
	return Case{
		Rules:       timesPlain("etcd", "etcd, linearizable reads of 64 B, 32 connections", 1),
		load:        w.clientLoad("etcdload", "--clients=32"),
		Contestants: contestants,
	}
}

func (w *Workspace) libraryCases() []Case {
	certificate, key := w.scratchPath("site.pem"), w.scratchPath("site.key")
	withTLS := func(args ...string) []string { return append(args, "--certificate", certificate, "--key", key) }
	certified := func(contestants []Contestant) []Contestant {
		return preparing(contestants, func() error { return makeCertificate(certificate, key) }, "openssl")
	}
	redis := process.Command{Args: []string{
		"redis-server", "--port", "0", "--tls-port", "8080", "--tls-cert-file", certificate, "--tls-key-file", key,
		"--tls-auth-clients", "no", "--requirepass", "secret", "--save", "",
	}}
	return []Case{
		{
			Rules:       timesPlain("dns", "miekg/dns, queries over UDP, 64 at once", 1.5),
			load:        w.clientLoad("dns", "--clients=64"),
			Contestants: w.bothBuilds("dns", "--listen", listenAddr),
		},
		{
			Rules:       timesPlain("quic", "quic-go, an echo of 8 KiB, 16 connections", 1),
			load:        w.clientLoad("quic", withTLS("--clients=16", "--size=8192")...),
			Contestants: certified(w.bothBuilds("quic", withTLS("--listen", listenAddr)...)),
		},
		{
			Rules:       timesPlain("grpc", "grpc-go, unary calls of 64 B, 32 connections", 1),
			load:        w.clientLoad("grpc", "--clients=32"),
			Contestants: w.bothBuilds("grpc", "--listen", listenAddr),
		},
		{
			Rules:       timesPlain("go-redis", "go-redis as the measured client, GET of 64 B over TLS, 32 at once", 1),
			load:        controlledLoad{},
			backends:    []process.Command{redis},
			Contestants: certified(w.bothBuilds("redis", withTLS("--control", listenAddr, "--server", backendAddr, "--password=secret", "--clients=32")...)),
		},
	}
}

// makeCertificate keeps one that exists, since a running contestant has loaded it.
func makeCertificate(certificate, key string) error {
	if _, err := os.Stat(certificate); err == nil {
		return nil
	}
	output, err := exec.Command("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
		"-subj", "/CN=site.test", "-addext", "subjectAltName=DNS:site.test", "-out", certificate, "-keyout", key).CombinedOutput()
	if err != nil {
		return fmt.Errorf("make a certificate: %w: %s", err, output)
	}
	return nil
}

// hookCases show what the hooks cost a call that goes to the kernel after all.
func (w *Workspace) hookCases() []Case {
	const times = 0.99
	onKernel := func(name string, args ...string) []Contestant {
		return []Contestant{
			{Name: "kernel", newRig: kernelRig, servers: []process.Command{w.program(duetBuild+name, args...)}},
			peer("plain", kernelRig, w.program(plainBuild+name, args...)),
		}
	}
	fileCase := func(name, where string, args ...string) Case {
		args = append(args, "--control", listenAddr, "--clients=1", "--size=4096")
		onXDP := Contestant{Name: "xdp", newRig: xdpRig, servers: []process.Command{w.program(duetBuild+"fileio", args...)}}
		// No call reaches this volume, so it is never opened.
		mounted := withEnv(w.program(duetBuild+"fileio", args...), "DUET_MOUNT=/duet-bench-unused=file:/dev/null")
		return Case{
			Rules: serverRules(name, "32 writes and reads of 4 KiB on "+where+", with Duet off, with its stack idle, and with DUET_MOUNT set", timesPeer(measure.Rate, times)),
			load:  controlledLoad{}, pace: briefRounds, Contestants: append(onKernel("fileio", args...), onXDP,
				Contestant{Name: "mounted", newRig: kernelRig, servers: []process.Command{mounted}}),
		}
	}
	return []Case{
		{
			Rules: timesPlain("hooks-sockets", "net/http with DUET_LINK=kernel, 13 B, 64 connections", times),
			load:  wrkLoad{page: helloPage, connections: 64}, pace: manyRounds, Contestants: onKernel("web"),
		},
		fileCase("hooks-files", "a file"),
		fileCase("hooks-pipes", "a pipe", "--pipe"),
	}
}
