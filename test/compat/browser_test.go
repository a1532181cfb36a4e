package compat

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

// browser is one tab of a headless Chromium. An exception or a breach of the
// Content-Security-Policy in it fails the test.
type browser struct {
	t   *testing.T
	ctx context.Context
	url string
}

// stopChromium ends the Chromium that all tests share, if one has started it.
var stopChromium = func() {}

var chromium = sync.OnceValues(func() (context.Context, error) {
	for _, name := range []string{os.Getenv("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"} {
		path, err := exec.LookPath(name)
		if err != nil {
			continue
		}
		// chromedp adds --no-sandbox by itself, and only for root.
		options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.WSURLReadTimeout(patience),
			chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))
		ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
		ctx, closeFirstTab := chromedp.NewContext(ctx, chromedp.WithErrorf(func(string, ...any) {}))
		stopChromium = func() { closeFirstTab(); stop() }
		return ctx, chromedp.Do(ctx)
	}
	return nil, errors.New("the console's tests need Chromium: install it, or set CHROMIUM to its path")
})

// consoleTest begins a test that runs beside the console's others.
func consoleTest(t *testing.T) {
	oncelogOnly(t)
	t.Parallel()
}

// openBrowser opens a tab with cookies and connections of its own.
func openBrowser(t *testing.T, url string) *browser {
	ctx, err := chromium()
	must(t, err)
	return openTab(ctx, t, url, chromedp.WithNewBrowserContext())
}

// another opens a tab that shares this one's cookies and connections.
func (b *browser) another(url string) *browser { return openTab(b.ctx, b.t, url) }

func openTab(ctx context.Context, t *testing.T, url string, options ...chromedp.ContextOption) *browser {
	ctx, closeTab := chromedp.NewContext(ctx, options...)
	var watcher sync.WaitGroup
	t.Cleanup(watcher.Wait)
	t.Cleanup(closeTab)
	must(t, chromedp.Do(ctx))
	messages := chromedp.Console(ctx)
	watcher.Go(func() {
		for m, err := range messages {
			if err == nil && (m.IsException() || m.Source == "security") {
				t.Errorf("the browser says: %s", m)
			}
		}
	})
	b := &browser{t, ctx, url}
	b.resize(1280, 800)
	return b
}

func act[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	must(b.t, err)
	return result
}

// evaluate calls a JavaScript function with some arguments.
func evaluate[T any](b *browser, function string, args ...any) T {
	b.t.Helper()
	encoded, err := json.Marshal(append([]any{}, args...))
	must(b.t, err)
	return act(b, chromedp.Evaluate[T](fmt.Sprintf("(%s)(...%s)", function, encoded)))
}

func (b *browser) resize(width, height int64) { act(b, chromedp.EmulateViewport(width, height)) }

func (b *browser) prefer(scheme string) {
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
	must(b.t, err)
}

// visit loads a page afresh.
func (b *browser) visit(page string) {
	b.t.Helper()
	act(b, chromedp.Navigate("about:blank"))
	act(b, chromedp.Navigate(b.url+"/#/"+page))
}

func (b *browser) text() string {
	b.t.Helper()
	return strings.Join(strings.Fields(evaluate[string](b, `() => document.body.innerText`)), " ")
}

// lacks waits until the page shows none of some texts.
func (b *browser) lacks(texts ...string) {
	b.t.Helper()
	eventually(b.t, func() error {
		shown := b.text()
		for _, text := range texts {
			if strings.Contains(shown, text) {
				return fmt.Errorf("the page has %q: %.2000s", text, shown)
			}
		}
		return nil
	})
}

// all returns the text of each element that a selector matches.
func (b *browser) all(selector string) []string {
	b.t.Helper()
	return evaluate[[]string](b, `(selector) => Array.from(document.querySelectorAll(selector), (e) => e.textContent)`, selector)
}

// lists waits until a selector matches elements with just these texts.
func (b *browser) lists(selector string, want ...string) {
	b.t.Helper()
	eventually(b.t, func() error {
		got := b.all(selector)
		return need(slices.Equal(got, want), "%s has %.40q, want %.40q", selector, got, want)
	})
}

// sees waits until the page shows each of some texts, taking any run of white space for one space.
func (b *browser) sees(texts ...string) {
	b.t.Helper()
	eventually(b.t, func() error {
		shown := b.text()
		for _, text := range texts {
			if !strings.Contains(shown, text) {
				return fmt.Errorf("the page lacks %q: %.2000s", text, shown)
			}
		}
		return nil
	})
}

// focus waits for a control whose text or label starts with some words, in the newest dialog if one is open.
func (b *browser) focus(label string) {
	b.t.Helper()
	eventually(b.t, func() error {
		return need(evaluate[bool](b, `(label) => {
			const scope = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document;
			const found = [...scope.querySelectorAll("a, button, summary, label, input[aria-label]")].find((e) => e.checkVisibility() && (e.ariaLabel ?? e.textContent).startsWith(label));
			const control = found?.control ?? found;
			control?.focus();
			control?.select?.();
			return document.activeElement === control;
		}`, label), "no control %q can take the focus", label)
	})
}

// press and fill use only the keyboard.
func (b *browser) press(label string) {
	b.t.Helper()
	b.focus(label)
	act(b, chromedp.KeyEvent("\r"))
}

func (b *browser) fill(label, text string) {
	b.t.Helper()
	b.focus(label)
	act(b, chromedp.KeyEvent(text))
}

// photograph saves a picture if CONSOLE_SHOTS names a directory.
func (b *browser) photograph(name string) {
	if dir := os.Getenv("CONSOLE_SHOTS"); dir != "" {
		png := act(b, chromedp.CaptureScreenshot())
		must(b.t, os.MkdirAll(dir, 0o755))
		must(b.t, os.WriteFile(filepath.Join(dir, name+".png"), png, 0o644))
	}
}
