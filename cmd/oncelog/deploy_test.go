package main

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func deployFile(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join("..", "..", "deploy", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// imageEnvironment returns the variables that the Dockerfile sets.
func imageEnvironment(t *testing.T) map[string]string {
	env := map[string]string{}
	for _, m := range regexp.MustCompile(`(ONCELOG_\w+)=(\S+)`).FindAllStringSubmatch(deployFile(t, "Dockerfile"), -1) {
		env[m[1]] = m[2]
	}
	return env
}

// podEnvironment returns the variables of one of the StatefulSet's pods, in the namespace "shop".
func podEnvironment(t *testing.T, id int) map[string]string {
	env := imageEnvironment(t)
	env["NAMESPACE"], env["ONCELOG_NODE_ID"] = "shop", fmt.Sprint(id)
	for _, m := range regexp.MustCompile(`\{name: (\w+), value: "?(.*?)"?\}`).FindAllStringSubmatch(deployFile(t, "kubernetes.yaml"), -1) {
		env[m[1]] = regexp.MustCompile(`\$\(\w+\)`).ReplaceAllStringFunc(m[2], func(ref string) string { return env[ref[2:len(ref)-1]] })
	}
	return env
}

// The pods' own variables run, with loopback in place of every address that is bound or dialled.
func TestTheStatefulSetFormsACluster(t *testing.T) {
	t.Parallel()
	peers, list := freePeers(t, 3)
	var url string
	for i, peer := range peers {
		env := podEnvironment(t, i+1)
		if own := fmt.Sprintf("%d=%s:9093", i+1, env["ONCELOG_ADVERTISE"]); !strings.Contains(env["ONCELOG_CLUSTER"], own) {
			t.Fatalf("%s is not in %s", own, env["ONCELOG_CLUSTER"])
		}
		for name, address := range map[string]string{"ONCELOG_KAFKA": anyPort, "ONCELOG_HTTP": anyPort, "ONCELOG_PEER": peer} {
			// A pod's name resolves only some time after it has started, and at first to its last address.
			if host, _, _ := net.SplitHostPort(env[name]); !net.ParseIP(host).IsUnspecified() {
				t.Fatalf("%s binds %s", name, env[name])
			}
			env[name] = address
		}
		env["ONCELOG_CLUSTER"], env["ONCELOG_DATA"] = list, filepath.Join(t.TempDir(), env["ONCELOG_DATA"])
		pod := (&cli{t: t, env: env}).start(nil, "serve")
		url = regexp.MustCompile(`http://[\d.:]+`).FindString(pod.stderr.await(t, "serving"))
	}
	c := &cli{t: t, env: map[string]string{"ONCELOG_SERVER": url}}
	c.awaitStatus(allWell)
	c.stdin = "a\n"
	c.ok("produce", "t")
	c.prints("a\n", "consume", "t")

	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for host, status := range map[string]int{
		"oncelog": 200, "oncelog.shop": 200, "oncelog.shop.svc": 200, "oncelog.shop.svc.cluster.local": 200, "192.0.2.1": 200,
		"oncelog-3.oncelog-nodes": 200, "oncelog-3.oncelog-nodes.shop.svc": 200, "oncelog-3.oncelog-nodes.shop.svc.cluster.local": 200, "example.com": 403,
	} {
		req, _ := http.NewRequest(http.MethodGet, url+"/healthz", nil)
		req.Host = host + ":9080"
		res, err := client.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		if res.Body.Close(); res.StatusCode != status {
			t.Errorf("%s gives %s, want %d", host, res.Status, status)
		}
	}
}

func TestTheUnitRestartsAfterACrashAndRunsAsALastingUser(t *testing.T) {
	unit := deployFile(t, "oncelog.service")
	// Go exits with status 2 on a panic.
	for line, want := range map[string]bool{"Restart=on-failure": true, "RestartPreventExitStatus=": false, "User=oncelog": true, "DynamicUser=": false} {
		if strings.Contains(unit, "\n"+line) != want {
			t.Errorf("the unit has %s: %v", line, !want)
		}
	}
	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		t.Skip(err)
	}
	path := (&cli{t: t}).file("oncelog.service", strings.ReplaceAll(unit, "/usr/bin/oncelog", "/bin/true"))
	if out, err := exec.Command("systemd-analyze", "verify", "--man=no", path).CombinedOutput(); err != nil || strings.Contains(string(out), "oncelog.service") {
		t.Errorf("systemd-analyze gives %v: %s", err, out)
	}
}

// The script runs with nothing on its PATH but stand-ins, which record how they are called.
func TestThePackageMakesTheServicesUser(t *testing.T) {
	if _, err := os.Stat("/bin/sh"); err != nil {
		t.Skip(err)
	}
	for name, c := range map[string]struct{ user, active, want string }{
		"a first install":                {"", "", "useradd install daemon-reload"},
		"an upgrade":                     {"oncelog", "yes", "stop install daemon-reload start"},
		"an upgrade of a stopped one":    {"oncelog", "", "install daemon-reload"},
		"an upgrade from a dynamic user": {"", "yes", "stop useradd install daemon-reload start"},
	} {
		dir := t.TempDir()
		for command, script := range map[string]string{
			"getent": `[ -n "$HAS_USER" ]`, "useradd": "echo useradd", "install": "echo install",
			"systemctl": `if [ "$1" = is-active ]; then [ -n "$ACTIVE" ]; else echo "$1"; fi`,
		} {
			if err := os.WriteFile(filepath.Join(dir, command), []byte("#!/bin/sh\n"+script+"\n"), 0o700); err != nil {
				t.Fatal(err)
			}
		}
		script := strings.NewReplacer("/run/systemd/system", dir, "/var/lib", dir).Replace(deployFile(t, "debian/postinst"))
		cmd := exec.Command("/bin/sh", "-c", script, "postinst", "configure")
		cmd.Env = []string{"PATH=" + dir, "HAS_USER=" + c.user, "ACTIVE=" + c.active}
		if out, err := cmd.CombinedOutput(); err != nil || strings.Join(strings.Fields(string(out)), " ") != c.want {
			t.Errorf("%s gives %v and %q, want %s", name, err, out, c.want)
		}
	}
}
