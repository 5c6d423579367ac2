// Runs a Jenkinsfile with stand-ins for Jenkins' steps. Shell commands, checkouts and stashes are real.
// Parallel branches run one after another. Usage: groovy Controller.groovy SCENARIO.json
import groovy.json.JsonOutput
import groovy.json.JsonSlurper
import java.nio.file.FileSystems
import org.codehaus.groovy.control.CompilerConfiguration

class AgentLost extends IOException {}

// A `node` step that no agent takes. Branches beside it go on.
class Queued extends Error {
    Queued(String label) { super("the build would wait for ever for $label".toString()) }
}

class Aborted extends InterruptedException {}

class StepFailed extends IOException {
    StepFailed(String message) { super(message) }
}

class Steps {
    Map scenario
    Map env
    Map seen = [result: 'SUCCESS', stages: [], commands: [], junit: [], properties: [], caught: [], waited: []]
    Map scm
    Map params
    Map currentBuild
    long now = 0
    private Set offline = []
    private String agentName
    private File folder
    private Map pod
    private String image
    private int checkouts = 0

    // What needs no agent

    def stage(String name, Closure body) { seen.stages << name; body() }
    def echo(String text) { println text }
    def error(String message) { throw new StepFailed(message) }
    def properties(List values) { seen['properties'].addAll(values) }
    def disableConcurrentBuilds(Map options) { [disableConcurrentBuilds: options] }
    def agent() { AgentLost }
    def nonresumable() { NotSerializableException }
    def string(Map options) { options }
    def usernamePassword(Map options) { options }
    def parameters(List definitions) { [parameters: definitions*.name] }
    def pipelineTriggers(List triggers) { [triggers: triggers] }
    def cron(String lines) { lines }
    def scmGit(Map options) { options }
    def cloneOption(Map options) { [cloneOption: options] }
    def submodule(Map options) { [submodule: options] }
    def containerTemplate(Map options) { options }

    def parallel(Map branches) {
        def errors = []
        def queued = null
        for (branch in branches.values().findAll { it instanceof Closure }) {
            try { branch() } catch (Queued waiting) { queued = waiting } catch (IOException failure) { errors << failure }
            if (errors && branches.failFast) throw errors[0]
        }
        if (queued || errors) throw queued ?: errors[0]
    }

    def waitUntil(Map options, Closure condition) {
        int minutes = 0
        for (; !condition(); minutes++) {
            assert minutes < 10000: 'the build would wait for ever'
            now += 60000
        }
        if (minutes) seen.waited << minutes
    }

    def retry(Map options, Closure body) {
        for (int count = 1; ; count++) {
            try {
                return body()
            } catch (IOException failure) {
                if (count >= options.count || !options.conditions.any { it.isInstance(failure) }) throw failure
            }
        }
    }

    def catchError(Map options, Closure body) {
        assert options.catchInterruptions == false
        try {
            body()
        } catch (IOException failure) {
            seen.caught << failure.message
            if (options.buildResult != 'SUCCESS') seen.result = options.buildResult ?: 'FAILURE'
        }
    }

    def withEnv(List<String> settings, Closure body) {
        def before = env
        env = new HashMap(env)
        settings.each {
            def (name, value) = it.split('=', 2)
            if (name.startsWith('PATH+')) env.PATH = value + ':' + env.PATH
            else if (value) env[name] = value
            else env.remove(name)
        }
        try { body() } finally { env = before }
    }

    def withCredentials(List bindings, Closure body) {
        withEnv(bindings.collectMany {
            def stored = scenario.credentials[it.credentialsId]
            if (stored == null) error("Could not find credentials entry with ID '$it.credentialsId'")
            it.variable ? ["$it.variable=$stored"] : ["$it.usernameVariable=${stored[0]}", "$it.passwordVariable=${stored[1]}"]
        }*.toString(), body)
    }

    // Agents

    // As in Jenkins.getLabel: quotes at both ends are dropped, and what then does not parse is a single label.
    private List online(String label) {
        def text = label ==~ /".*"/ ? label[1..-2] : label
        scenario.agents.findAll { name, labels ->
            def truth = text.replaceAll(/"([^"]*)"|[\w.-]+/) { all, quoted -> (quoted ?: all) in labels + name }
            def parses = !(truth =~ /"|(true|false)\s*(true|false)/)
            !(name in offline) && (parses ? !truth || Eval.me(truth) : text in labels)
        }.keySet().sort()
    }

    // The built-in node's name is empty, though NODE_NAME holds its label.
    List nodesByLabel(Map options) { online(options.label).collect { it == 'built-in' ? '' : it } }

    def node(String label, Closure body) {
        assert agentName == null: 'one executor is held while another is awaited'
        agentName = pod && label == getPOD_LABEL() ? label : online(label)[0]
        if (!agentName) throw new Queued(label)
        folder = new File(scenario.home, "$agentName/work space")
        try { withEnv(['NODE_NAME=' + agentName, 'WORKSPACE=' + folder], body) } finally { agentName = null }
    }

    // The Kubernetes plugin. A container is this machine, and its image is only noted.

    def podTemplate(Map options, Closure body) {
        pod = options
        try { withEnv(['KUBERNETES_SERVICE_HOST=127.0.0.1'], body) } finally { pod = null }
    }

    String getPOD_LABEL() { "pod-${pod.inheritFrom}" }

    def container(String name, Closure body) {
        assert env.PATH == scenario.env.PATH: "the agent's PATH would replace the image's"
        image = pod.containers.find { it.name == name }.image
        try { body() } finally { image = null }
    }

    private File here() {
        assert agentName: 'this step needs a node'
        if (agentName in offline) throw new AgentLost()
        folder.mkdirs()
        folder
    }

    private File file(String name) { here().toPath().resolve(name).toFile() }

    def pwd(Map options) { here().path + (options.tmp ? '@tmp' : '') }
    def deleteDir() { here().deleteDir() }
    def fileExists(String name) { file(name).exists() }

    def dir(String name, Closure body) {
        def before = folder
        folder = file(name)
        try { body() } finally { folder = before }
    }

    def readJSON(Map options) {
        assert options.returnPojo: 'JSON objects would not behave as maps'
        new JsonSlurper().parse(file(options.file))
    }

    // GitHub Branch Source fetches a pull request's base only if it is set to merge, which gives another commit
    // each time. Credentials reach git only inside this step. Here they are its leave to clone local submodules.
    def checkout(Map options) {
        def source = options.scm ?: options
        def remote = source.userRemoteConfigs[0]
        def modules = source.extensions?.findResult { it.submodule }
        def merges = source.is(scm) && scenario.merges && env.CHANGE_TARGET
        def settings = [
            FROM: remote.url, REFSPEC: remote.refspec, REVISION: source.branches[0].name, BASE: merges ? env.CHANGE_TARGET : '',
            GIT_COMMITTER_DATE: "${1700000000 + ++checkouts} +0000", MODULES: modules ? 'yes' : '',
            ALLOWED: modules?.parentCredentials && remote.credentialsId == 'git' ? 'always' : 'never',
        ]
        withEnv(settings.collect { name, value -> "$name=$value".toString() }) {
            def done = execute('''
                git init -q; git fetch -q "$FROM" "$REFSPEC"
                git checkout -qf --detach "$REVISION"
                [ -z "$BASE" ] || git fetch -q "$FROM" "+refs/heads/$BASE:refs/remotes/origin/$BASE"
                [ -z "$BASE" ] || git merge -q --no-edit "origin/$BASE"
                [ -z "$MODULES" ] || git -c "protocol.file.allow=$ALLOWED" submodule update -q --init --recursive
            ''', false)
            if (done.code) error('Could not check out')
        }
        [GIT_URL: scenario.env.REMOTE_URL]
    }

    def sh(String script) { sh(script: script) }

    def sh(Map options) {
        assert options.script instanceof String: 'a value was spliced into a shell command'
        def done = execute(options.script, options.returnStdout as boolean)
        def variables = env.findAll { name, value -> name.startsWith('LANE_') || name in scenario.watched }
        seen.commands << [script: options.script, agent: agentName, image: image, env: variables, code: done.code]
        def mishap = scenario.mishaps.find { it.times && options.script.contains(it.during) }
        if (mishap) {
            mishap.times--
            if (mishap.kind == 'abort') throw new Aborted()
            offline << agentName
            throw new AgentLost()
        }
        if (done.code && !options.returnStatus) error("script returned exit code $done.code")
        options.returnStatus ? done.code : done.output
    }

    private Map execute(String script, boolean capture) {
        def builder = new ProcessBuilder('/bin/sh', '-xe', '-c', script).directory(here()).inheritIO()
        builder.environment().clear()
        builder.environment().putAll(env)
        def process = (capture ? builder.redirectOutput(ProcessBuilder.Redirect.PIPE) : builder).start()
        [output: capture ? process.inputStream.text : null, code: process.waitFor()]
    }

    // Files that leave an agent

    def stash(Map options) {
        assert !(options.name =~ /[?*\/\\%!@#$^&|<>\[\]:;]/): 'Jenkins refuses this name'
        def target = new File(scenario.home, "stashes/$options.name")
        here()
        target.deleteDir()
        if (!copy(here(), options.includes, target) && !options.allowEmpty) error('No files included in stash')
    }

    def unstash(String name) {
        def source = new File(scenario.home, "stashes/$name")
        if (!source.exists()) error("No such saved stash '$name'")
        copy(source, '**', here())
    }

    def archiveArtifacts(Map options) {
        def count = copy(here(), options.artifacts, new File(scenario.home, 'archive'))
        if (!count && !options.allowEmptyArchive) error('No artifacts found')
    }

    def junit(Map options) {
        def report = file(options.testResults)
        if (!report.exists()) return options.allowEmptyResults ?: error('No test report files were found')
        def cases = new XmlSlurper().parse(report).testsuite.testcase.collect {
            [name: it.@name.text(), failed: it.failure.size() + it.error.size() > 0]
        }
        seen.junit.addAll(cases)
        if (cases.any { it.failed } && !options.skipMarkingBuildUnstable) seen.result = 'UNSTABLE'
    }

    private static int copy(File source, String patterns, File target) {
        def matcher = FileSystems.default.getPathMatcher("glob:{$patterns}")
        def count = 0
        target.mkdirs()
        source.eachFileRecurse(groovy.io.FileType.FILES) {
            def name = source.toPath().relativize(it.toPath())
            if (matcher.matches(name)) {
                def copy = new File(target, name.toString())
                copy.parentFile.mkdirs()
                copy.bytes = it.bytes
                count++
            }
        }
        count
    }
}

def scenario = new JsonSlurper().parse(new File(args[0]), 'UTF-8')
def settings = new CompilerConfiguration(scriptBaseClass: DelegatingScript.name, sourceEncoding: 'UTF-8')
def build = new Steps(scenario: scenario, env: new HashMap(scenario.env))
def branch = scenario.env.CHANGE_BRANCH ?: scenario.env.BRANCH_NAME
def remote = [url: scenario.repository, credentialsId: 'git', refspec: "+refs/heads/$branch:refs/remotes/origin/$branch"]
build.scm = [userRemoteConfigs: [remote], branches: [[name: "origin/$branch"]]]
build.params = scenario.params
build.currentBuild = [
    timeInMillis: scenario.timer ?: 0,
    getBuildCauses: { String kind -> scenario.timer && kind == 'hudson.triggers.TimerTrigger$TimerTriggerCause' ? [[_class: kind]] : [] },
]
System.metaClass.static.currentTimeMillis = { -> build.now }
DelegatingScript jenkinsfile = new GroovyShell(settings).parse(new File(scenario.jenkinsfile))
jenkinsfile.setDelegate(build)
try {
    jenkinsfile.run()
    build.seen.result = build.currentBuild.result ?: build.seen.result
} catch (Aborted abort) {
    build.seen.result = 'ABORTED'
} catch (AgentLost | StepFailed failure) {
    println "ERROR: $failure"
    build.seen.result = 'FAILURE'
}
new File(scenario.home, 'seen.json').setText(JsonOutput.toJson(build.seen), 'UTF-8')
