// The client-go peer. See ../protocol.py for what it is given and what it prints.
package main

import (
	"bufio"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"
	"syscall"
	"time"

	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/util/workqueue"
)

type task struct {
	Mode, Server, Plural     string
	Listed, Events, Handlers int
	ReadSpec                 bool `json:"read_spec"`
	Protobuf, Streaming      bool
}

type outcome struct {
	Seen     int       `json:"seen"`
	Matched  int       `json:"matched"`
	Queued   int       `json:"queued"`
	Stored   int       `json:"stored"`
	Indexed  int       `json:"indexed"`
	Checksum uint64    `json:"checksum"`
	SyncCPU  float64   `json:"sync_cpu"`
	CPU      float64   `json:"cpu"`
	Wall     float64   `json:"wall"`
	PeakRSS  int       `json:"peak_rss"`
	WorkedAt []float64 `json:"worked_at,omitempty"`
}

type stopwatch struct {
	result *outcome
	cpu    float64
	wall   time.Time
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func startStopwatch(result *outcome) *stopwatch {
	return &stopwatch{result, cpuSeconds(), time.Now()}
}

func (s *stopwatch) synced() {
	s.result.SyncCPU = cpuSeconds() - s.cpu
	s.cpu, s.wall = cpuSeconds(), time.Now()
	fmt.Println("synced")
}

func (s *stopwatch) finished() {
	s.result.CPU, s.result.Wall = cpuSeconds()-s.cpu, time.Since(s.wall).Seconds()
	status, err := os.ReadFile("/proc/self/status")
	check(err)
	_, after, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(after, &s.result.PeakRSS)
	check(err)
	s.result.PeakRSS *= 1024
}

func newQueue() workqueue.TypedRateLimitingInterface[string] {
	return workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
}

func exerciseQueue(given task, result *outcome) {
	queue, keys := newQueue(), make([]string, 1000)
	for n := range keys {
		keys[n] = fmt.Sprint("namespace/key-", n)
	}
	clock := startStopwatch(result)
	clock.synced()
	for ; result.Seen < given.Events; result.Seen += len(keys) {
		for _, key := range keys {
			queue.Add(key)
		}
		for range keys {
			key, _ := queue.Get()
			queue.Done(key)
		}
	}
	clock.finished()
	result.Queued = queue.Len()
}

// encode turns lines of JSON into lines of base64 protobuf, for the replay server.
func encode() {
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 1<<26)
	for lines.Scan() {
		object, _, err := scheme.Codecs.UniversalDeserializer().Decode(lines.Bytes(), nil, nil)
		check(err)
		message, err := object.(interface{ Marshal() ([]byte, error) }).Marshal()
		check(err)
		fmt.Println(base64.StdEncoding.EncodeToString(message))
	}
	check(lines.Err())
}

func main() {
	if os.Args[1] == "encode" {
		encode()
		return
	}
	var given task
	var result outcome
	check(json.Unmarshal([]byte(os.Args[1]), &given))
	if given.Mode == "queue" {
		exerciseQueue(given, &result)
	} else {
		watch(given, &result)
	}
	check(json.NewEncoder(os.Stdout).Encode(result))
}
