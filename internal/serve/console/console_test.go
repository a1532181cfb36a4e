package console

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"strings"
	"testing"
)

func get(target, etag string) *httptest.ResponseRecorder {
	mux := http.NewServeMux()
	Register(mux)
	req, res := httptest.NewRequest(http.MethodGet, target, nil), httptest.NewRecorder()
	req.Header.Set("If-None-Match", etag)
	mux.ServeHTTP(res, req)
	return res
}

func TestEveryFileThatIsReferredToIsServedUnderThePolicy(t *testing.T) {
	reference := regexp.MustCompile(`(?:src=|href=|from |import\()"((?:\./|\.\./|console/)[^"]+)"`)
	seen := map[string]bool{}
	var visit func(target string)
	visit = func(target string) {
		if seen[target] {
			return
		}
		seen[target] = true
		res := get(target, "")
		if h := res.Header(); res.Code != http.StatusOK || h.Get("Content-Type") == "" || h.Get("Content-Security-Policy") != policy {
			t.Fatalf("%s: status %d, headers %v", target, res.Code, h)
		}
		if again := get(target, res.Header().Get("ETag")); again.Code != http.StatusNotModified {
			t.Errorf("%s is sent again to a browser that has it", target)
		}
		for _, match := range reference.FindAllStringSubmatch(res.Body.String(), -1) {
			visit(path.Join(path.Dir(target), match[1]))
		}
	}
	visit("/")
	_ = fs.WalkDir(assets, "assets", func(name string, d fs.DirEntry, _ error) error {
		if target := prefix + strings.TrimPrefix(name, "assets/"); !d.IsDir() && d.Name() != "index.html" && !seen[target] {
			t.Errorf("nothing refers to %s", name)
		}
		return nil
	})
	for _, target := range []string{"/console/missing.js", "/console/pages", "/console/%2e%2e/console.go", "/other"} {
		if res := get(target, ""); res.Code != http.StatusNotFound {
			t.Errorf("%s: status %d", target, res.Code)
		}
	}
}

func TestScriptsParseNoMarkupAndReachNoOtherHost(t *testing.T) {
	forbidden := regexp.MustCompile(`innerHTML|outerHTML|insertAdjacentHTML|document\.write|DOMParser|\beval\(|https?://[^\s"]*`)
	_ = fs.WalkDir(assets, "assets", func(name string, _ fs.DirEntry, _ error) error {
		data, _ := assets.ReadFile(name)
		for _, found := range forbidden.FindAllString(string(data), -1) {
			if found != "http://www.w3.org/2000/svg" { // A name, which nothing fetches.
				t.Errorf("%s has %s", name, found)
			}
		}
		return nil
	})
}
