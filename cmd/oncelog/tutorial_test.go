//go:build unix

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

// The tutorial's blocks are typed into one shell, on free ports, and must print what the page shows.
// One that is marked "repeat" is typed again until it does, as the page tells its reader.
func TestTheTutorialWorks(t *testing.T) {
	page, err := os.ReadFile("../../docs/tutorial.md")
	if err != nil {
		t.Fatal(err)
	}
	free := map[string]string{}
	text := regexp.MustCompile(`127\.0\.0\.1:\d+`).ReplaceAllStringFunc(string(page), func(address string) string {
		if free[address] == "" {
			free[address] = freeLoopbackAddress(t)
		}
		return free[address]
	})
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("the tutorial needs curl")
	}
	http := free["127.0.0.1:9080"]
	enter := startShell(t, "ONCELOG_KAFKA="+free["127.0.0.1:9092"], "ONCELOG_HTTP="+http, "ONCELOG_SERVER=http://"+http, "no_proxy=127.0.0.1")
	text = strings.Replace(text, "go build -o bin/", `go build -C "$CHECKOUT" -o "$PWD"/bin/`, 1)

	steps := regexp.MustCompile("(?s)(<!-- repeat -->\n)?```sh\n(.*?)```\n(?:```text\n(.*?)```)?").FindAllStringSubmatch(text, -1)
	if len(steps) != strings.Count(text, "```sh") || len(steps) == 0 {
		t.Fatalf("found only %d steps", len(steps))
	}
	for _, step := range steps {
		repeat, commands, want := step[1] != "", step[2], shownOutput(step[3])
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Millisecond) {
			out := enter(commands)
			if want.MatchString(out) {
				break
			}
			if !repeat || time.Now().After(deadline) {
				t.Fatalf("%s\nprinted:\n%s\nand the page shows:\n%s", commands, out, step[3])
			}
		}
	}
}

// shownOutput matches output that has the given lines in a row, whatever their spacing. An ellipsis stands for any text.
func shownOutput(lines string) *regexp.Regexp {
	var pattern strings.Builder
	for line := range strings.Lines(lines) {
		words := strings.Fields(regexp.QuoteMeta(line))
		fmt.Fprintf(&pattern, `^ *%s *\n+`, strings.ReplaceAll(strings.Join(words, " +"), "…", ".+"))
	}
	return regexp.MustCompile("(?m)" + pattern.String())
}

// startShell returns a function that runs commands in one shell, and returns what they printed.
func startShell(t *testing.T, env ...string) func(commands string) string {
	checkout, _ := filepath.Abs("../..")
	cmd := exec.Command("sh")
	cmd.Dir, cmd.SysProcAttr = t.TempDir(), &syscall.SysProcAttr{Setpgid: true}
	cmd.Env = append(append(os.Environ(), env...), "CHECKOUT="+checkout, "TMPDIR="+t.TempDir())
	in, _ := cmd.StdinPipe() // These fail only for a command that has started.
	pipe, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // With the servers that a failure has left.
		_ = cmd.Wait()
	})
	lines := bufio.NewScanner(pipe)
	return func(commands string) string {
		const end = "-- end of the step"
		if _, err := io.WriteString(in, "{\n"+commands+"} 2>&1 </dev/null\necho\necho '"+end+"'\n"); err != nil {
			t.Fatal(err)
		}
		var out strings.Builder
		for lines.Scan() && lines.Text() != end {
			out.WriteString(lines.Text() + "\n")
		}
		return out.String()
	}
}
