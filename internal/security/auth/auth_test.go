package auth

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// quickUser has one credential, with the fewest iterations.
func quickUser(t testing.TB, name, password string, m Mechanism) *User {
	c, err := m.derive(password, []byte("salt"), IterationsMin)
	if err != nil {
		t.Fatal(err)
	}
	return &User{Name: name, Credentials: map[Mechanism]Credential{m: c}}
}

func authenticatorOf(users map[string]*User) *Authenticator {
	return NewAuthenticator(func(name string) *User { return users[name] }, slog.New(slog.DiscardHandler))
}

func userOf(g *Authenticator, token string) *User {
	u, _ := g.Session(token)
	return u
}

func TestKeysMatchRFC7677(t *testing.T) {
	salt, _ := base64.StdEncoding.DecodeString("W22ZaJ0SNY7soEsUEjb6gQ==")
	c, err := SHA256.derive("pencil", salt, 4096)
	const nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
	signature := SHA256.mac(c.ServerKey, "n=user,r=rOprNGfwEbeRWgbNEkqO,r="+nonce+",s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096,c=biws,r="+nonce)
	if got := base64.StdEncoding.EncodeToString(signature); err != nil || got != "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=" {
		t.Fatalf("the server's signature is %s, %v", got, err)
	}
}

func TestOnlyTheCurrentPasswordWorks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		users := map[string]*User{"ann": quickUser(t, "ann", "one", SHA512)}
		g := authenticatorOf(users)
		try := func(name, password string, want error) {
			t.Helper()
			began := time.Now()
			u, err := g.Password(t.Context(), "127.0.0.1", name, password)
			if !errors.Is(err, want) || (u == nil) != (want != nil) || (time.Since(began) == FailureDelay) != (want != nil) {
				t.Fatalf("%s with %q gives %v after %v, want %v", name, password, err, time.Since(began), want)
			}
		}
		for range 2 { // The second time, the right password is remembered.
			try("ann", "two", errWrong)
			try("ann", "one\x00", errWrong)
			try("bob", "one", errWrong)
			try("ann", "one", nil)
		}
		token := g.OpenSession(users["ann"])
		users["ann"] = quickUser(t, "ann", "two", SHA256)
		try("ann", "one", errWrong)
		try("ann", "two", nil)
		if userOf(g, token) != nil {
			t.Error("a session outlived its password")
		}
		delete(users, "ann")
		try("ann", "two", errWrong)
	})
}

func TestFailuresAreLimitedByAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := authenticatorOf(nil)
		checked := func(n int, origin func(i int) (host, name string)) int64 {
			var wg sync.WaitGroup
			var wrong atomic.Int64
			for i := range n {
				wg.Go(func() {
					if host, name := origin(i); errors.Is(g.Attempt(t.Context(), host, name, false), errWrong) {
						wrong.Add(1)
					}
				})
			}
			wg.Wait()
			return wrong.Load()
		}
		if n := checked(500, func(i int) (string, string) { return fmt.Sprintf("2001:db8::%x", i), "ann" }); n != userBurst {
			t.Errorf("%d attempts as one user were checked", n)
		}
		for origin, want := range map[[2]string]error{{"2001:db8::1", "bob"}: nil, {"192.0.2.1", "ann"}: nil, {"2001:db8::1", "ann"}: errTooMany} {
			if err := g.Attempt(t.Context(), origin[0], origin[1], true); !errors.Is(err, want) {
				t.Errorf("the right password from %v gives %v", origin, err)
			}
		}
		if n := checked(500, func(i int) (string, string) { return "192.0.2.2", fmt.Sprint(i) }); n != addressBurst {
			t.Errorf("%d attempts as many users were checked", n)
		}
		time.Sleep(userBurst * userInterval)
		if checked(1, func(int) (string, string) { return "2001:db8::1", "ann" }) != 1 || len(g.debts) != 2 {
			t.Errorf("after a pause %d debts are left", len(g.debts))
		}
	})
}

func TestSessionsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ann := quickUser(t, "ann", "one", SHA256)
		g := authenticatorOf(map[string]*User{"ann": ann})
		var tokens []string
		for range userSessionsMax + 1 {
			tokens = append(tokens, g.OpenSession(ann))
			time.Sleep(time.Second)
		}
		if userOf(g, tokens[0]) != nil || userOf(g, tokens[1]) != ann || userOf(g, "") != nil {
			t.Error("only the oldest session should have ended")
		}
		_, life := g.Session(tokens[userSessionsMax])
		if time.Sleep(SessionLife); userOf(g, tokens[userSessionsMax]) != nil || life.Err() == nil {
			t.Error("a session outlived its time")
		}
	})
}

func TestADecoyLooksLikeAUser(t *testing.T) {
	ann, err := NewUser("ann", "one", false)
	if err != nil {
		t.Fatal(err)
	}
	g := authenticatorOf(map[string]*User{"ann": ann})
	real, decoy := g.credential("ann", SHA512), g.credential("bob", SHA512)
	if len(decoy.Salt) != len(real.Salt) || decoy.Iterations != real.Iterations ||
		!bytes.Equal(decoy.Salt, g.credential("bob", SHA512).Salt) || bytes.Equal(decoy.Salt, g.credential("cat", SHA512).Salt) {
		t.Fatalf("the decoy is %+v", decoy)
	}
}

var update = flag.Bool("update", false, "write the fixture of a new format version")

func readSeedOf(t testing.TB, data []byte) ([]User, error) {
	fs := memfs.New()
	if err := vfs.WriteFile(fs, "/"+SeedFile, data); err != nil {
		t.Fatal(err)
	}
	return ReadSeed(fs, "/")
}

func TestSeedFile(t *testing.T) {
	fs := memfs.New()
	for _, u := range []*User{quickUser(t, "ann", "old", SHA256), quickUser(t, "bob", "b", SHA512), quickUser(t, "ann", "new", SHA256)} {
		if err := AddToSeed(fs, "/", u); err != nil {
			t.Fatal(err)
		}
	}
	written, err := vfs.ReadFile(fs.Image(memfs.DropUnsynced, 1), "/"+SeedFile)
	if *update {
		err = os.WriteFile("testdata/v1.seed", written, 0o644)
	}
	stored, _ := os.ReadFile("testdata/v1.seed")
	if err != nil || !bytes.Equal(stored, written) {
		t.Fatalf("the fixture differs from what is written now: %v", err)
	}
	if users, err := readSeedOf(t, stored); err != nil || len(users) != 2 || users[1].Stamp() != quickUser(t, "ann", "new", SHA256).Stamp() {
		t.Fatalf("the users are %v, %v", users, err)
	}
	for i := range stored {
		damaged := bytes.Clone(stored)
		damaged[i] ^= 4
		if _, err := readSeedOf(t, damaged); !errors.Is(err, fault.Damaged) {
			t.Fatalf("a flipped bit in byte %d gives %v", i, err)
		}
	}
}

func FuzzSeed(f *testing.F) {
	stored, _ := os.ReadFile("testdata/v1.seed")
	f.Add(stored[:max(len(stored)-crc32.Size, 0)])
	f.Fuzz(func(t *testing.T, data []byte) {
		_, err := readSeedOf(t, binary.LittleEndian.AppendUint32(bytes.Clone(data), crc32.Checksum(data, castagnoli)))
		if err != nil && !errors.Is(err, fault.Damaged) && !errors.Is(err, fault.NewerFormat) {
			t.Fatal(err)
		}
	})
}
