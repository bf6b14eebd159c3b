package static

import (
	"net/url"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/html"
)

func TestNamesStayTextInAListing(t *testing.T) {
	const dir = `<i>&"`
	names := []string{"z/", `"><script>`, "%41 +?#", "javascript:alert(1)", "line\nbreak", "é\u202e"}
	files := fstest.MapFS{dir + "/.hidden": file("")}
	for _, name := range names {
		files[dir+"/"+strings.ReplaceAll(name, "/", "/file")] = file("")
	}
	page := NewSite(files, Options{Listings: true}, NewCache(testLimits)).Respond(time.Now(), get("/"+dir+"/")).text(t)
	assert.NotContains(t, page, "\u202e")
	document, err := html.Parse(strings.NewReader(page))
	require.NoError(t, err)
	var linked []string
	for node := range document.Descendants() {
		if node.Type == html.ElementNode {
			assert.Contains(t, []string{"html", "head", "title", "body", "h1", "ul", "li", "a"}, node.Data)
		}
		for _, attribute := range node.Attr {
			link, err := url.Parse(attribute.Val)
			require.NoError(t, err)
			linked = append(linked, link.Path)
		}
	}
	assert.Equal(t, append([]string{"../"}, names...), linked)
}

func TestHugeListingSaysThatItIsCut(t *testing.T) {
	page := NewSite(numbered(maxListed+1), Options{Listings: true}, NewCache(testLimits)).Respond(time.Now(), get("/")).text(t)
	assert.Equal(t, maxListed+1, strings.Count(page, "<li>"), "with the parent")
	assert.Contains(t, page, "The rest are not shown")
}
