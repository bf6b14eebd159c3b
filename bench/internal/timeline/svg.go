package timeline

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"time"

	"github.com/duet/duet/bench/internal/plot"
)

// The picture, and the edges of the plot within it.
const (
	width, height            = 800, 300
	left, right, top, bottom = 62.0, 788.0, 48.0, 256.0
)

// There is no background, and these colours show on white and on black. A media
// query would follow the system's theme, which need not be the page's.
const ink, curve, mark = "#768390", "#2f81f7", "#c9690c"

type canvas struct {
	bytes.Buffer
	start            time.Time
	seconds, topRate float64
}

// SVG draws requests per second over time, with the events marked.
func (t Timeline) SVG() []byte {
	c := canvas{seconds: float64(max(len(t.Buckets), 1)) * BucketWidth.Seconds(), topRate: 1000}
	for i, b := range t.Buckets {
		if i == 0 {
			c.start = b.Start
		}
		c.topRate = max(c.topRate, rate(b))
	}
	rateStep := plot.TickStep(c.topRate)
	c.topRate = math.Ceil(c.topRate/rateStep) * rateStep

	c.addf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" text-anchor="middle" fill="%s">`, width, height, ink)
	c.addf(`<title>Requests per second over time: %s</title>`, t.totals())
	c.axes(rateStep)
	c.addf(`<text x="%g" y="%d" text-anchor="end">%s</text>`, right, height-6, t.totals())
	c.plot(t.Buckets)
	for _, e := range t.Events {
		x := c.x(e.At.Sub(c.start).Seconds())
		c.addf(`<path d="M%.1f %gV%g" stroke="%s" stroke-dasharray="4 3"/>`, x, top-8, bottom, mark)
		c.addf(`<text x="%.1f" y="16" fill="%s" font-weight="bold">%s</text>`, x, mark, html.EscapeString(e.Label))
		c.addf(`<text x="%.1f" y="33" font-size="12">longest gap %s</text>`, x, milliseconds(t.gapAround(e)))
	}
	c.addf(`</svg>`)
	return c.Bytes()
}

func (c *canvas) addf(format string, args ...any) { fmt.Fprintf(c, format+"\n", args...) }

func (c *canvas) x(seconds float64) float64 { return left + (right-left)*seconds/c.seconds }
func (c *canvas) y(rate float64) float64    { return bottom - (bottom-top)*rate/c.topRate }

func (c *canvas) axes(rateStep float64) {
	for rate := 0.0; rate <= c.topRate; rate += rateStep {
		c.addf(`<path d="M%g %.1fH%g" stroke="%s" opacity=".3"/>`, left, c.y(rate), right, ink)
		c.addf(`<text x="%g" y="%.1f" text-anchor="end">%g</text>`, left-8, c.y(rate)+4, rate/1000)
	}
	for s := 0.0; s <= c.seconds; s += plot.TickStep(c.seconds) {
		c.addf(`<path d="M%.1f %gv5" stroke="%s"/><text x="%.1[1]f" y="%[4]g">%.4[5]g</text>`, c.x(s), bottom, ink, bottom+19, s)
	}
	c.addf(`<text transform="translate(16 %g) rotate(-90)">thousand requests per second</text>`, (top+bottom)/2)
	c.addf(`<text x="%g" y="%d">seconds, in steps of %d ms</text>`, (left+right)/2, height-6, BucketWidth.Milliseconds())
}

func (c *canvas) plot(buckets []Bucket) {
	fmt.Fprintf(c, `<polyline fill="none" stroke="%s" stroke-width="1.3" stroke-linejoin="round" points="`, curve)
	for _, b := range buckets {
		fmt.Fprintf(c, "%.1f,%.0f ", c.x((b.Start.Sub(c.start) + BucketWidth/2).Seconds()), c.y(rate(b)))
	}
	c.addf(`"/>`)
}
