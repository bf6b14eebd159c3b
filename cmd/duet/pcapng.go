package main

import (
	"cmp"
	"io"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/duet/duet/internal/operations/capture"
)

// Each direction is an interface, since pcapgo cannot flag a packet with its own.
const inbound, outbound = 0, 1

// A pcapng flushes after every batch, so that a reader of a pipe sees frames as they come.
type pcapng struct {
	writer *pcapgo.NgWriter
	frames uint64
}

func newPcapng(out io.Writer, snapLength uint32) (*pcapng, error) {
	face := pcapgo.NgInterface{Name: "in", LinkType: layers.LinkTypeEthernet, SnapLength: snapLength}
	writer, err := pcapgo.NewNgWriterInterface(out, face, pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "duet capture"}})
	if err != nil {
		return nil, err
	}
	face.Name = "out"
	_, err = writer.AddInterface(face)
	return &pcapng{writer: writer}, cmp.Or(err, writer.Flush())
}

func (p *pcapng) add(batch []byte) error {
	for packet, err := range capture.Packets(batch) {
		if err != nil {
			return err
		}
		info := gopacket.CaptureInfo{Timestamp: packet.Time, CaptureLength: len(packet.Data), Length: packet.Length, InterfaceIndex: inbound}
		if packet.Outgoing {
			info.InterfaceIndex = outbound
		}
		if err := p.writer.WritePacket(info, packet.Data); err != nil {
			return err
		}
		p.frames++
	}
	return p.writer.Flush()
}

// finish notes the drops of both directions on the first interface.
func (p *pcapng) finish(dropped uint64) error {
	stats := pcapgo.NgInterfaceStatistics{LastUpdate: time.Now(), PacketsDropped: dropped, PacketsReceived: pcapgo.NgNoValue64}
	return cmp.Or(p.writer.WriteInterfaceStats(inbound, stats), p.writer.Flush())
}
