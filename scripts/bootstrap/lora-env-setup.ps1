# Copy this into a trainer's top folder. It gets lora-env, runs `lora-env sync`
# there with the arguments that it was given, and exits with that command's code.

# What pip installs lora-env from: a git+https URL with a commit, a wheel or a folder. If this is
# empty, the lora-env on PATH is used.
$Source = ''

if ($env:LORA_ENV_SOURCE) { $Source = $env:LORA_ENV_SOURCE }
# Under 'Stop', Windows PowerShell takes a program's progress on standard error for a failure.
$ErrorActionPreference = 'Continue'
$Tool = Join-Path (Join-Path $PSScriptRoot '.lora-env') 'tool'
$Python = Join-Path $Tool $(if ($env:OS -eq 'Windows_NT') { 'Scripts\python.exe' } else { 'bin/python' })

function Exit-Failed([int]$Code, [string]$Message) {
    [Console]::Error.WriteLine("error: $Message")
    exit $Code
}

# By running it: Windows has a python.exe that only opens the Store, and a venv may have lost its base.
function Test-Python([string]$Name) {
    if (-not $Name) { return $false }
    try { & $Name -I -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 10))' *> $null } catch { return $false }
    return $LASTEXITCODE -eq 0
}

function Install-Tool {
    $Stamp = Join-Path $Tool 'source'
    $Hash = [Security.Cryptography.SHA256]::Create().ComputeHash([Text.Encoding]::UTF8.GetBytes($Source))
    $Wanted = [Convert]::ToBase64String($Hash)
    if ((Test-Path -LiteralPath $Stamp) -and (Get-Content -LiteralPath $Stamp) -ceq $Wanted -and (Test-Python $Python)) {
        return
    }
    [Console]::Error.WriteLine("Installing lora-env into $Tool")
    $Base = $null
    foreach ($Name in $env:LORA_ENV_PYTHON, 'py', 'python', 'python3') {
        if (-not $Base -and (Test-Python $Name)) { $Base = $Name }
    }
    if (-not $Base) { Exit-Failed 3 'Python 3.10 or later is needed. Install it from python.org.' }
    & $Base -I -m venv --clear $Tool
    if ($LASTEXITCODE) { Exit-Failed 3 "$Tool could not be made. See the message above." }
    Set-Content -LiteralPath (Join-Path $Tool '.gitignore') -Value '*'
    & $Python -I -m pip install --quiet --disable-pip-version-check '--' $Source
    if ($LASTEXITCODE) { Exit-Failed 3 "lora-env could not be installed. See pip's message above." }
    Set-Content -LiteralPath $Stamp -Value $Wanted
}

Push-Location -LiteralPath $PSScriptRoot
try {
    if ($Source) {
        Install-Tool
        & $Python -I -m lora_env sync @args
    } elseif (Get-Command lora-env -CommandType Application -ErrorAction SilentlyContinue) {
        & lora-env sync @args
    } else {
        Exit-Failed 2 "lora-env is not on PATH. Set LORA_ENV_SOURCE, or `$Source in $PSCommandPath."
    }
    exit $LASTEXITCODE
} finally {
    Pop-Location
}
