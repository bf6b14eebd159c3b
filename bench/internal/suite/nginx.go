//go:build linux

package suite

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/duet/duet/bench/internal/process"
)

// nginxVariants differ in sendfile, which costs more than it saves on some small files.
var nginxVariants = map[string]string{
	"nginx":          "sendfile off;",
	"nginx-sendfile": "sendfile on; tcp_nopush on;",
}

// nginxConfig takes a variant's directives and the port. Paths are within the workspace.
const nginxConfig = `
daemon off;
worker_processes 1;
pid nginx.pid;
error_log stderr;
events {
	worker_connections 4096;
	multi_accept on;
}
http {
	%s
	access_log off;
	open_file_cache max=1000 inactive=1h;
	open_file_cache_valid 1h;
	keepalive_requests 1000000000;
	server_tokens off;
	client_body_temp_path temp;
	fastcgi_temp_path temp;
	proxy_temp_path temp;
	scgi_temp_path temp;
	uwsgi_temp_path temp;
	server {
		listen %d backlog=4096;
		root site;
	}
}
`

func (w *Workspace) nginxConfigPath(variant string) string {
	return filepath.Join(w.scratch, variant+".conf")
}

func (w *Workspace) writeNginxConfigs() error {
	for name, directives := range nginxVariants {
		if err := os.WriteFile(w.nginxConfigPath(name), fmt.Appendf(nil, nginxConfig, directives, port), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func (w *Workspace) nginxPeers() (peers []Contestant) {
	for _, name := range slices.Sorted(maps.Keys(nginxVariants)) {
		nginx := process.Command{Args: []string{"nginx", "-p", w.scratch, "-c", w.nginxConfigPath(name)}}
		peers = append(peers, peer(name, kernelRig, nginx))
	}
	return peers
}
