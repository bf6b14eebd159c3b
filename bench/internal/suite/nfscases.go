//go:build linux

package suite

import (
	"fmt"

	"github.com/duet/duet/bench/internal/image"
	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
	"github.com/duet/duet/internal/testkit/testnet"
)

func (w *Workspace) nfsCase(d direction) Case {
	size := w.disk.fileSize / image.Chunk / 2 * image.Chunk
	load := nfsLoad{disk: w.disk, size: size, write: d.write, export: "/", mountPort: nfsPort}
	ganesha := func(name string, cold bool) Contestant {
		c, l := w.ganeshaPeer(name), load
		l.export, l.mountPort, l.cold = w.disk.path(name), mountPort, cold
		c.load = l
		return c
	}
	contestants := w.onVolumes(w.export)
	note := "ganesha gathers writes in the page cache, and the kernel may write them back from either core; the time includes the COMMIT"
	if !d.write {
		contestants = append(contestants, reported(ganesha("ganesha-cold", true)))
		note = "the file is read again and again, so each server has it in its cache; ganesha-cold starts each turn without the file cached"
	}
	return Case{
		Rules: report.Rules{
			Name: "nfs-" + d.name, Title: fmt.Sprintf("veth, duet disk export against nfs-ganesha, NFSv3, libnfs %ss %d MiB, 1 MiB at a time", d.name, size>>20),
			Notes: []string{w.disk.note(), note},
			Main:  measure.Throughput, Others: []*measure.Metric{measure.CPUPerMB},
			Targets: []report.Target{directTarget(measure.Throughput, 1.1)},
		},
		load:        load,
		pace:        wholeFiles(2 * size), // each turn is checked by a read
		Contestants: append(contestants, ganesha("ganesha", false)),
	}
}

func (w *Workspace) export(url string) process.Command {
	return w.program("duet", "disk", "export", url, "--insecure", "--allow", testnet.ClientAddr.Addr().String())
}
