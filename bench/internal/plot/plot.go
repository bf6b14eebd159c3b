// Package plot draws panels of lines or bars, side by side, as SVG.
package plot

import (
	"bytes"
	"fmt"
	"html"
	"slices"
)

// A Kind is how a panel shows its series.
type Kind int

// The kinds. LogLines has a logarithmic vertical axis.
const (
	Lines Kind = iota
	LogLines
	Bars
)

// A Panel has its labels evenly spaced along the bottom.
type Panel struct {
	Title  string
	Kind   Kind
	Labels []string
	Series []Series
}

// A Series has one colour in all panels, found by its name.
type Series struct {
	Name string
	// Baseline is grey.
	Baseline bool
	Points   []Point
}

// A Point is the value above Labels[At].
type Point struct {
	At    int
	Value float64
}

const (
	width, height = 960.0, 300.0
	top, bottom   = 32.0, 244.0
	// gutter holds the numbers of a panel's axis.
	gutter, margin = 48.0, 10.0
	legendSlot     = 135.0
)

// There is no background, and these colours show on white and on black.
const ink = "#768390"

var palette = []string{"#2f81f7", "#c9690c", "#2da44e", "#a371f7", "#e5534b", "#1b9aaa"}

type canvas struct {
	bytes.Buffer
	legend []Series
}

// SVG draws the panels above one legend.
func SVG(panels []Panel) []byte {
	var c canvas
	c.addf(`<svg xmlns="http://www.w3.org/2000/svg" width="%g" height="%g" viewBox="0 0 %[1]g %[2]g" font-family="sans-serif" font-size="12" text-anchor="middle" fill="%s">`, width, height, ink)
	each := width / float64(len(panels))
	for i, p := range panels {
		c.panel(p, float64(i)*each+gutter, each-gutter-margin)
	}
	for i, s := range c.legend {
		x := (width-legendSlot*float64(len(c.legend)))/2 + legendSlot*float64(i)
		c.addf(`<rect x="%.1f" y="%g" width="12" height="12" fill="%s"/>`, x, height-20, c.colour(s))
		c.addf(`<text x="%.1f" y="%g" text-anchor="start">%s</text>`, x+17, height-10, html.EscapeString(s.Name))
	}
	c.addf(`</svg>`)
	return c.Bytes()
}

func (c *canvas) addf(format string, args ...any) { fmt.Fprintf(c, format+"\n", args...) }

// colour enters a new series in the legend.
func (c *canvas) colour(s Series) string {
	i := slices.IndexFunc(c.legend, func(known Series) bool { return known.Name == s.Name })
	if i < 0 {
		i, c.legend = len(c.legend), append(c.legend, s)
	}
	if s.Baseline {
		return ink
	}
	return palette[i%len(palette)]
}

func (c *canvas) panel(p Panel, left, span float64) {
	axis, slot := p.axis(), span/float64(len(p.Labels))
	x := func(at int) float64 { return left + slot*(float64(at)+0.5) }
	y := func(value float64) float64 { return bottom - (bottom-top)*axis.share(value) }
	c.addf(`<text x="%.1f" y="16" font-weight="bold">%s</text>`, left+span/2, html.EscapeString(p.Title))
	for _, tick := range axis.ticks {
		c.addf(`<path d="M%.1f %.1fh%.1f" stroke="%s" opacity=".3"/>`, left, y(tick), span, ink)
		c.addf(`<text x="%.1f" y="%.1f" text-anchor="end">%.6g</text>`, left-6, y(tick)+4, tick)
	}
	for at, label := range p.Labels {
		c.addf(`<text x="%.1f" y="%g" font-size="11">%s</text>`, x(at), bottom+17, html.EscapeString(label))
	}
	bar := slot / float64(len(p.Series)+1)
	for i, s := range p.Series {
		colour, line := c.colour(s), ""
		for _, point := range s.Points {
			px, py := x(point.At), y(point.Value)
			if p.Kind == Bars {
				c.addf(`<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"/>`, px-slot/2+bar*(float64(i)+0.5), py, bar-1, bottom-py, colour)
				continue
			}
			c.addf(`<circle cx="%.1f" cy="%.1f" r="2.5" fill="%s"/>`, px, py, colour)
			line += fmt.Sprintf("%.1f,%.1f ", px, py)
		}
		if line != "" {
			c.addf(`<polyline fill="none" stroke="%s" stroke-width="1.6" points="%s"/>`, colour, line)
		}
	}
}
